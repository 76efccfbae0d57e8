"""Quick azurerm resources for a Project. `lab.objects` is the cloud's side of them."""

from typing import Mapping

from harness import names

AZURE = """
provider "azurerm" {
  features {}
  resource_provider_registrations = "none"
}
"""
IDENTITY, CREDENTIAL = "azurerm_user_assigned_identity", "azurerm_federated_identity_credential"


def identity(label: str, *after: str, name: str = "", tags: Mapping[str, str] | None = None) -> str:
    """Named id-LABEL by default. A new name replaces it, and new tags update it. Both may hold ${...}."""
    pairs = ", ".join(f'{key} = "{value}"' for key, value in (tags or {}).items())
    return f"""
resource "{IDENTITY}" "{label}" {{
  name                = "{name or f'id-{label}'}"
  resource_group_name = "{names.GROUP}"
  location            = "{names.LOCATION}"
  tags                = {{ {pairs} }}
  depends_on          = [{", ".join(after)}]
}}
"""


def credential(label: str, parent: str, *after: str, subject: str = "main") -> str:
    """A child of the identity with the label `parent`, named fc-LABEL. ARM's list leaves it out."""
    return f"""
resource "{CREDENTIAL}" "{label}" {{
  name                      = "fc-{label}"
  user_assigned_identity_id = {IDENTITY}.{parent}.id
  issuer                    = "https://{names.ID_TOKEN_HOST}"
  audience                  = ["api://AzureADTokenExchange"]
  subject                   = "{label}:{subject}"
  depends_on                = [{", ".join(after)}]
}}
"""
