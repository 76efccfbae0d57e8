#include "terraform/apply_args.h"

#include "base/process.h"

static const char *const planning[] = {"destroy", "refresh-only", "refresh",      "replace", "target",
                                       "exclude", "target-file",  "exclude-file", "invoke",  NULL};
static const char *const variables[] = {"var", "var-file", NULL};
static const char *const applying[] = {"backup", "state-out", NULL};
static const char *const take_value[] = {
    "var",          "var-file",    "replace", "target",    "exclude",   "target-file",
    "exclude-file", "invoke",      "backup",  "state",     "state-out", "lock-timeout",
    "parallelism",  "deprecation", "chdir",   "json-into", NULL,
};

/* Shell words with quotes and backslashes, and no expansion: as Terraform reads these variables. */
static bool split_words(const char *name, const char *text, List *words, Error *error) {
    for (const char *c = text_or(text, ""); *(c += strspn(c, " \t\r\n"));) {
        AUTO_BUF Buf word = {0};
        char quote = 0;
        for (; *c && (quote || !strchr(" \t\r\n", *c)); c++) {
            if (*c == '\\' && quote != '\'' && c[1])
                buf_add(&word, ++c, 1);
            else if (*c == quote)
                quote = 0;
            else if (!quote && (*c == '"' || *c == '\''))
                quote = *c;
            else
                buf_add(&word, c, 1);
        }
        if (quote)
            return FAIL(error, ERROR_USAGE, "%s has a quote that is never closed", name);
        list_add(words, buf_text(&word));
    }
    return true;
}

static void sort_option(ApplyArgs *args, const char *name, const char *value) {
    if (text_equal(name, "auto-approve")) {
        args->approved = !value || text_is_true(value);
        return;
    }
    if (text_equal(name, "chdir")) {
        free(args->chdir);
        args->chdir = xstrdup(value);
        return;
    }
    List *list = &args->shared;
    if (text_in(name, planning))
        list = &args->planning;
    else if (text_in(name, variables))
        list = &args->variables;
    else if (text_in(name, applying))
        list = &args->applying;
    list_addf(list, "-%s%s%s", name, value ? "=" : "", text_or(value, ""));
}

bool apply_args_parse(const List *arguments, const List *environment, ApplyArgs *args, Error *error) {
    static const char *const sources[] = {"TF_CLI_ARGS_apply", "TF_CLI_ARGS"};
    AUTO_LIST List words = {0};
    for (size_t i = 0; i < COUNT(sources); i++)
        if (!split_words(sources[i], environment_get(environment, sources[i]), &words, error))
            return false;
    list_extend(&words, arguments->items);
    /* No message quotes a value: it may be a secret. */
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        if (*word != '-' && args->plan_file)
            return FAIL(error, ERROR_USAGE, "apply takes one plan file. Write options as -name=value");
        if (*word != '-') {
            args->plan_file = xstrdup(word);
            continue;
        }
        word += strspn(word, "-");
        AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));
        const char *value = text_after(word + strlen(name), "=");
        if (!value && text_in(name, take_value) && !(value = words.items[++i]))
            return FAIL(error, ERROR_USAGE, "-%s needs a value", name);
        if (text_in(name, (const char *const[]){"out", "detailed-exitcode", "generate-config-out", NULL}))
            return FAIL(error, ERROR_USAGE, "-%s is an option of plan, not of apply", name);
        if (text_equal(name, "var-file") &&
            (text_after(value, "/dev/fd/") || text_equal(value, "/dev/stdin")))
            return FAIL(error, ERROR_USAGE,
                        "a detached apply cannot read your shell's pipes. Give -var-file a file, or use "
                        "TF_VAR_ variables");
        if (*name)
            sort_option(args, name, value);
    }
    if (args->plan_file || args->approved)
        return true;
    return FAIL(
        error, ERROR_USAGE,
        "a detached apply cannot ask for approval. Give it a saved plan (launchpadctl apply -- tfplan) or "
        "approve it now (launchpadctl apply -- -auto-approve)");
}

void apply_args_clear(ApplyArgs *args) {
    free(args->chdir);
    free(args->plan_file);
    list_clear(&args->planning);
    list_clear(&args->variables);
    list_clear(&args->shared);
    list_clear(&args->applying);
    *args = (ApplyArgs){0};
}
