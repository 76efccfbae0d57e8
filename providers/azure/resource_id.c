#include "providers/azure/azure.h"

#include <ctype.h>

/* Resource groups may be named in any script. */
static bool is_name(const char *name) {
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("-_.()", *c) && !(*c & 0x80))
            return false;
    return !text_ends(name, ".");
}

bool azure_id_parse(const char *id, Identity *identity, Error *error) {
    static const char *const shape[] = {
        "subscriptions",           NULL, "resourceGroups",  NULL, "providers", "Microsoft.Compute",
        "virtualMachineScaleSets", NULL, "virtualMachines", NULL,
    };
    enum {
        SET_PARTS = 8
    };
    *identity = (Identity){0};
    AUTO_FREE char *copy = text_trim(xstrdup(id));
    bool ok = strlen(copy) < sizeof(identity->fleet);
    size_t count = 0;
    char *rest = NULL;
    for (char *part = strtok_r(copy, "/", &rest); ok && part; part = strtok_r(NULL, "/", &rest), count++) {
        ok = count < COUNT(shape) && (shape[count] ? text_equal_nocase(part, shape[count]) : is_name(part));
        if (count < SET_PARTS)
            SET_TEXT(identity->fleet, "%s/%s", identity->fleet, part);
        else
            SET_TEXT(identity->instance, "%s", part);
    }
    if (ok && (count == SET_PARTS || count == COUNT(shape)))
        return true;
    return FAIL(
        error, ERROR_USAGE,
        "'%s' is not the id of a scale set. It reads /subscriptions/ID/resourceGroups/GROUP/providers/"
        "Microsoft.Compute/virtualMachineScaleSets/NAME",
        id);
}
