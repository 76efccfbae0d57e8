variable "name" {
  description = "Names everything. The storage account and the key vault need it to be unique in Azure."
  type        = string
  validation {
    condition     = can(regex("^[a-z][a-z0-9]{2,19}$", var.name))
    error_message = "Use 3 to 20 lower-case letters and digits."
  }
}

variable "location" {
  type    = string
  default = "westeurope"
}

variable "repository" {
  description = "The GitHub repository that the runners serve, as OWNER/NAME."
  type        = string
  validation {
    condition     = can(regex("^[A-Za-z0-9-]+/[A-Za-z0-9._-]+$", var.repository))
    error_message = "Write it as OWNER/NAME."
  }
}

variable "oidc_subject_prefix" {
  description = "How GitHub names the repository in its tokens: repo:OWNER/NAME, or for newer ones repo:OWNER@ID/NAME@ID. See: gh api repos/OWNER/NAME/actions/oidc/customization/sub"
  type        = string
}

variable "operator_id" {
  description = "The object id of the person or group who may set the key vault's secret, and move the state in."
  type        = string
}

variable "bootstrap_addresses" {
  description = "Public addresses that may reach the state. Empty it once the state has been moved in."
  type        = list(string)
  default     = []
}

variable "ssh_public_key" {
  description = "For the instances' administrator. No port is open to the internet."
  type        = string
}

variable "instances" {
  description = "The first size. Later changes are ignored, for the spare's sake."
  type        = number
  default     = 1
}

variable "runners" {
  description = "On each instance."
  type        = number
  default     = 5
}

variable "runner_release" {
  description = "A release of actions/runner, and the SHA-256 of its linux-arm64 archive. A new disk always gets the current release. While that is this one, this checksum replaces GitHub's."
  type        = object({ version = string, sha256 = string })
  default     = null
  validation {
    condition     = var.runner_release == null || can(regex("^[0-9.]+ [0-9a-f]{64}$", "${var.runner_release.version} ${var.runner_release.sha256}"))
    error_message = "Give the version without a v, and the checksum in lower case."
  }
}

variable "release_url" {
  description = "The folder of a release of Launchpad."
  type        = string
}

variable "checksums" {
  description = "The text of that release's SHA256SUMS."
  type        = string
}
