/* When an Azure resource came to be. */
#pragma once

#include "base/clock.h"

/* Signs in by the ARM_ variables. ERROR_NOT_FOUND if Azure does not tell, as for most child resources. */
MUST_USE bool azure_creation_time(const List *environment, const char *id, Millis *created, Error *error);
