"""A simulated Auto Scaling, in front of moto. Start at `lab.AwsLab`."""
