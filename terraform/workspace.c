#include "terraform/workspace.h"

#include "base/file.h"
#include "base/process.h"

#include <regex.h>

static bool is_configuration(const char *name) {
    return text_ends(name, ".tf") || text_ends(name, ".tofu") || text_ends(name, ".tf.json") ||
           text_ends(name, ".tofu.json");
}

/* Without a saved backend the state is local, unless `init` is still to be run. */
static bool check_local(const char *folder, Error *error) {
    AUTO_LIST List names = {0};
    regex_t block;
    if (!folder_list(folder, &names, error))
        return false;
    if (regcomp(&block, "(^|\\{)[ \t]*(backend[ \t]+\"|cloud[ \t]*\\{)",
                REG_EXTENDED | REG_NEWLINE | REG_NOSUB) != 0)
        abort();
    bool any = false, remote = false;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, names.items[i]);
        AUTO_BUF Buf text = {0};
        if (!is_configuration(path))
            continue;
        any = true;
        remote |= file_read(path, 16 * MIB, &text, error) && regexec(&block, text.data, 0, NULL, 0) == 0;
    }
    regfree(&block);
    if (!any)
        return FAIL(error, ERROR_NOT_FOUND, "this directory holds no Terraform configuration");
    return !remote || FAIL(error, ERROR_USAGE, "this directory's backend is not set up. Run: terraform init");
}

bool workspace_locate(const char *folder, const List *environment, StateSpot *spot, Error *error) {
    const char *named = text_or(environment_get(environment, "TF_DATA_DIR"), ".terraform");
    AUTO_FREE char *data = *named == '/' ? xstrdup(named) : xasprintf("%s/%s", folder, named);
    AUTO_FREE char *backend_path = xasprintf("%s/terraform.tfstate", data);
    AUTO_FREE char *workspace_path = xasprintf("%s/environment", data);
    AUTO_BUF Buf text = {0};
    bool found = file_read(backend_path, MIB, &text, error);
    AUTO_JSON json_t *saved = found ? json_parse(&text, backend_path, error) : NULL;
    if (!saved && (found || error->kind != ERROR_NOT_FOUND))
        return FAIL(error, ERROR_USAGE, "%s. Run: terraform init -reconfigure", error->text);
    if (!json_text(saved, "backend.type") && !check_local(folder, error))
        return false;
    json_t *backend = json_text(saved, "backend.type") ? json_incref(json_at(saved, "backend"))
                                                       : json_pack("{ss}", "type", "local");
    AUTO_FREE char *selected = file_read_word(workspace_path);
    const char *workspace =
        text_or(environment_get(environment, "TF_WORKSPACE"), text_or(selected, "default"));
    return state_locate(backend, folder, text_equal(workspace, "default") ? NULL : workspace, environment,
                        spot, error);
}
