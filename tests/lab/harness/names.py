"""The names of things in the simulated cloud. Each lab has a cloud of its own, so they can be fixed."""

SUBSCRIPTION = "00000000-0000-0000-0000-000000000001"
TENANT = "00000000-0000-0000-0000-000000000002"
# OpenTofu's backend asks Microsoft's public login host about any tenant but this one.
BACKEND_TENANT = "adfs"
CLIENT_ID = "00000000-0000-0000-0000-000000000003"
IDENTITY_CLIENT_ID = "00000000-0000-0000-0000-000000000004"
IDENTITY_PRINCIPAL_ID = "00000000-0000-0000-0000-000000000005"
CLIENT_SECRET = "lab-client-secret"

LOCATION = "westeurope"
GROUP = "rg-launchpad"
SCALE_SET = "launchpad"
SCALE_SET_TYPE = "Microsoft.Compute/virtualMachineScaleSets"
GROUP_ID = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}"
FLEET_ID = f"{GROUP_ID}/providers/{SCALE_SET_TYPE}/{SCALE_SET}"

ACCOUNT = "labstate"
ACCOUNT_ID = f"{GROUP_ID}/providers/Microsoft.Storage/storageAccounts/{ACCOUNT}"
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

RELEASE_HOST, DOWNLOAD_HOST = "releases.github.test", "objects.github.test"
RELEASE_URL = f"https://{RELEASE_HOST}/{ORGANISATION}/launchpad/releases/download/lab"

ACCOUNT_KEY = "bGFiLWFjY291bnQta2V5LXRoYXQtb3BlbnMtbm90aGluZw=="
AWS_HOST = "aws.lab.test"
AWS_KEY_ID, AWS_SECRET = "AKIALABLABLABLABLAB0", "lab-aws-secret"
STATE_HOST = "state.lab.test"
STATE_USER, STATE_PASSWORD = "ci-bot", "lab-state-password"
OTHER_STATE_USER = "staging-bot"

WEBHOOK_HOST, WEBHOOK_SECRET = "hooks.lab.test", "T0/B0/lab-webhook-secret"
GITHUB_API_HOST, STATUS_TOKEN, APP_ID = "api.github.test", "lab-status-token", "4242"

AWS_ACCOUNT, AWS_REGION = "123456789012", "us-east-1"
GITLAB_URL = "https://gitlab.lab.test"
