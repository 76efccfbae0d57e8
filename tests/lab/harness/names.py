"""The names of things in the simulated cloud. Each lab has a cloud of its own, so they can be fixed."""

SUBSCRIPTION = "00000000-0000-0000-0000-000000000001"
TENANT = "00000000-0000-0000-0000-000000000002"
# OpenTofu's backend asks Microsoft's public login host about any tenant but this one.
BACKEND_TENANT = "adfs"
CLIENT_ID = "00000000-0000-0000-0000-000000000003"
IDENTITY_CLIENT_ID = "00000000-0000-0000-0000-000000000004"
CLIENT_SECRET = "lab-client-secret"

LOCATION = "westeurope"
GROUP = "rg-launchpad"
SCALE_SET = "launchpad"
SCALE_SET_TYPE = "Microsoft.Compute/virtualMachineScaleSets"
FLEET_ID = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/{SCALE_SET_TYPE}/{SCALE_SET}"

ACCOUNT = "labstate"
ARM_HOST = "arm.azure.test"
LOGIN_HOST = "login.azure.test"
BLOB_HOST = f"{ACCOUNT}.blob.azure.test"
ID_TOKEN_HOST = "token.github.test"
ARM_URL = f"https://{ARM_HOST}"
LOGIN_URL = f"https://{LOGIN_HOST}"
STORAGE_AUDIENCE = "https://storage.azure.com"

GITHUB_URL = "https://github.test"
ORGANISATION = "example"
REPOSITORY = f"{ORGANISATION}/infrastructure"

ACCOUNT_KEY = "bGFiLWFjY291bnQta2V5LXRoYXQtb3BlbnMtbm90aGluZw=="
AWS_HOST = "aws.lab.test"
AWS_KEY_ID, AWS_SECRET = "AKIALABLABLABLABLAB0", "lab-aws-secret"
STATE_HOST = "state.lab.test"
STATE_USER, STATE_PASSWORD = "ci-bot", "lab-state-password"
