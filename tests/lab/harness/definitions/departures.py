"""Where Azure is known to differ from its definitions. Each entry excuses one problem on one route."""

import re

# The route and the problem, as regular expressions, and the name under which it is counted.
_DEPARTURES = [
    # Microsoft's page "Instance Protection for Azure Virtual Machine Scale Set instances" gives this very
    # request. The definition has one type for the request and the reply.
    (
        r"PUT .*/virtualMachineScaleSets/[^/]+/virtualMachines/[^/]+",
        r"request: body\.location is missing",
        "protection is set without a location",
    ),
    # Microsoft's own Get-AzResourceGroup sends it. Launchpad copes with a reply that ignores it.
    (
        r"GET /subscriptions/[^/]+/resourcegroups",
        r"request: query\.\$expand is unknown",
        "resource groups are listed with $expand",
    ),
    # The service sends them only for a deleted blob and for a snapshot.
    (
        r"GET /\{containerName\} .*comp=list.*",
        r"reply: body\.Blobs\.Blob\[\]\.(Deleted|Snapshot) is missing",
        "blobs are listed without Deleted and Snapshot",
    ),
    # Microsoft's page "Status and error codes" says that an error may have further elements.
    (
        r"\w+ /\{containerName\}.*",
        r"reply: body\.(AuthenticationErrorDetail|(Header|QueryParameter)(Name|Value)|Reason) is unknown",
        "a blob error has details",
    ),
]


def excuse(route: str, problem: str) -> str | None:
    for routes, problems, name in _DEPARTURES:
        if re.fullmatch(routes, route, re.I) and re.fullmatch(problems, problem):
            return name
    return None
