provider "azurerm" {
  resource_provider_registrations = "none"

  features {}
}
