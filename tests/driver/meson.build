executable('state_driver', 'state_driver.c', dependencies: core)
