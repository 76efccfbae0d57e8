terraform {
  required_version = ">= 1.5"
  required_providers {
    # From 4.9 a container is made through Resource Manager, so private storage need not be in reach.
    azurerm = { source = "hashicorp/azurerm", version = ">= 4.9, < 6.0" }
  }
}
