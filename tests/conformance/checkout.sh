# shellcheck shell=sh disable=SC2154,SC2164
# Enters a Terraform configuration whose apply waits for a file, and makes it on a new disk.
# Needs these set above it: account, container, client_id, tenant_id, subscription_id.
set -a
# shellcheck disable=SC1091
[ ! -e /etc/environment ] || . /etc/environment
set +a
export HOME=/root CHECKPOINT_DISABLE=1 TF_IN_AUTOMATION=1 TF_CLI_ARGS=-no-color
mkdir -p /root/conformance
cd /root/conformance
PATH=$PATH:$PWD/bin

if ! command -v terraform >/dev/null; then
    release=https://releases.hashicorp.com/terraform/1.15.5/terraform_1.15.5
    curl -fsS --retry 3 -O "${release}_SHA256SUMS" -O "${release}_linux_$(dpkg --print-architecture).zip"
    sha256sum --check --ignore-missing --quiet terraform_*_SHA256SUMS >&2
    python3 -m zipfile -e terraform_*.zip bin
    chmod +x bin/terraform
fi

cat >main.tf <<END
terraform {
  backend "azurerm" {
    storage_account_name = "$account"
    container_name       = "$container"
    key                  = "conformance.tfstate"
    use_azuread_auth     = true
    use_msi              = true
    client_id            = "$client_id"
    tenant_id            = "$tenant_id"
    subscription_id      = "$subscription_id"
  }
}

variable "round" {}

resource "terraform_data" "quick" {
  triggers_replace = var.round
}

resource "terraform_data" "slow" {
  triggers_replace = terraform_data.quick.id
  provisioner "local-exec" {
    command = "echo \${terraform_data.quick.id} >reached-\${var.round}; until [ -e open-\${var.round} ]; do sleep 1; done"
  }
}
END
[ -e initialised ] || { terraform init >&2 && touch initialised; }
