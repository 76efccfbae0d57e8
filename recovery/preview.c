/* Asks Terraform what an import would bring back, before anything is imported. */
#include "recovery/recovery.h"

#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* Terraform slows down with the square of its targets. */
#define BATCH_SIZE 200
#define BLOCK_LINES 4
#define PREVIEW_HEADER "# Written by Launchpad for the length of one plan. If you find it, delete it.\n"

void preview_remove_leftover(void) {
    AUTO_CLOSE int folder = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF Buf text = {0};
    Error ignored;
    if (file_exists(PREVIEW_FILE) && flock(folder, LOCK_EX | LOCK_NB) == 0 &&
        file_read(PREVIEW_FILE, 16 * MIB, &text, &ignored) && text_after(text.data, PREVIEW_HEADER))
        unlink(PREVIEW_FILE);
}

json_t *preview_batch(const Recovery *recovery) {
    json_t *batch = json_array();
    AUTO_JSON json_t *taken = json_object();
    for (size_t i = 0; i < json_array_size(recovery->findings) && json_array_size(batch) < BATCH_SIZE; i++) {
        json_t *finding = json_array_get(recovery->findings, i);
        const char *address = json_text(finding, "target");
        if (!finding_is(finding, "lost") || json_at(finding, "room") || json_flag(finding, "adopted"))
            continue;
        if (json_object_get(taken, address))
            finding_set(finding, "duplicate", "two runs created it. Delete the one that is not wanted");
        else
            json_array_append(batch, finding);
        json_put_flag(taken, address, true);
    }
    return batch;
}

/* `events` gets the engine's JSON lines. With `importing` false, only the targets are planned. */
static bool plan(const Engine *engine, const json_t *candidates, bool importing, const char *out, Buf *events,
                 Error *error) {
    AUTO_LIST List words = {0};
    AUTO_BUF Buf blocks = {0};
    list_extend(&words, (char *[]){"plan", "-json", "-input=false", "-lock=false", NULL});
    list_addf(&words, "-out=%s", out);
    list_extend(&words, engine->variables.items);
    buf_printf(&blocks, PREVIEW_HEADER);
    JSON_EACH (finding, candidates) {
        list_addf(&words, "-target=%s", json_text(finding, "target"));
        buf_printf(&blocks, "%s", importing ? json_text(finding, "import_block") : "");
    }
    AUTO_CLOSE int folder = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    buf_clear(events);
    if (flock(folder, LOCK_EX) < 0 || !file_write(PREVIEW_FILE, blocks.data, 0600, error))
        return FAIL(error, ERROR_REFUSED,
                    "cannot preview the imports, since " PREVIEW_FILE
                    " cannot be written here. Use a checkout that you can write to");
    bool ok = engine_call(engine, &words, events, error);
    unlink(PREVIEW_FILE);
    return ok;
}

static json_t *errors_in(const Buf *events) {
    json_t *errors = json_array();
    for (const char *line = buf_text(events), *end; (end = strchr(line, '\n')); line = end + 1) {
        AUTO_JSON json_t *event = json_loadb(line, (size_t)(end - line), 0, NULL);
        if (text_equal(json_text(event, "diagnostic.severity"), "error"))
            json_array_append(errors, json_at(event, "diagnostic"));
    }
    return errors;
}

static void reject(json_t *finding, const json_t *diagnostic) {
    if (strstr(text_or(json_text(diagnostic, "summary"), ""), "target does not exist"))
        finding_set(finding, "not-importable", NOT_DECLARED);
    else
        finding_set(finding, "not-importable",
                    "the run created it, but Terraform cannot import it by its id: %.300s",
                    text_or(json_text(diagnostic, "summary"), "no reason given"));
}

static bool is_about(const json_t *diagnostic, const json_t *finding, size_t position) {
    AUTO_FREE char *address = xasprintf("\"%s\"", json_text(finding, "target"));
    AUTO_FREE char *id = xasprintf("\"%s\"", json_text(finding, "id"));
    if (text_equal(json_text(diagnostic, "range.filename"), PREVIEW_FILE))
        return (size_t)(json_int(diagnostic, "range.start.line") - 2) / BLOCK_LINES == position;
    return !json_at(diagnostic, "range") && (strstr(text_or(json_text(diagnostic, "detail"), ""), address) ||
                                             strstr(text_or(json_text(diagnostic, "summary"), ""), id));
}

static bool blame(const json_t *errors, const json_t *candidates) {
    bool any = false;
    JSON_EACH (error, errors) {
        for (size_t j = 0; j < json_array_size(candidates); j++) {
            if (!is_about(error, json_array_get(candidates, j), j))
                continue;
            reject(json_array_get(candidates, j), error);
            any = true;
        }
    }
    return any;
}

/* One bad import fails the whole plan, and the error need not say which. `candidates` have failed. */
static bool bisect(const Engine *engine, json_t *candidates, const json_t *errors, const char *out,
                   Error *error) {
    size_t count = json_array_size(candidates);
    if (count == 1)
        reject(json_array_get(candidates, 0), json_array_get(errors, 0));
    for (size_t side = 0; count > 1 && side < 2; side++) {
        AUTO_JSON json_t *half = json_array();
        AUTO_BUF Buf events = {0};
        for (size_t i = side ? count / 2 : 0; i < (side ? count : count / 2); i++)
            json_array_append(half, json_array_get(candidates, i));
        if (plan(engine, half, true, out, &events, error))
            continue;
        AUTO_JSON json_t *own = errors_in(&events);
        if (error->kind != ERROR_FAILED || !bisect(engine, half, own, out, error))
            return false;
    }
    return true;
}

static void drop_rejected(json_t *candidates) {
    for (size_t i = json_array_size(candidates); i-- > 0;)
        if (!finding_is(json_array_get(candidates, i), "lost"))
            json_array_remove(candidates, i);
}

static bool cannot_plan(const Buf *events, Error *error) {
    AUTO_JSON json_t *errors = errors_in(events);
    return error->kind == ERROR_FAILED &&
           FAIL(error, ERROR_REFUSED,
                "cannot preview the imports, since no plan works here: %s. Run this where 'terraform plan' "
                "works, with its -var options after --",
                text_or(json_text(json_array_get(errors, 0), "summary"), error->text));
}

static bool plan_importable(const Engine *engine, json_t *candidates, const char *out, Error *error) {
    AUTO_BUF Buf events = {0};
    while (json_array_size(candidates) && !plan(engine, candidates, true, out, &events, error)) {
        size_t before = json_array_size(candidates);
        AUTO_JSON json_t *errors = errors_in(&events);
        if (error->kind != ERROR_FAILED)
            return false;
        if (!blame(errors, candidates)) {
            if (!plan(engine, candidates, false, out, &events, error))
                return cannot_plan(&events, error);
            if (!bisect(engine, candidates, errors, out, error))
                return false;
        }
        drop_rejected(candidates);
        if (json_array_size(candidates) == before)
            return FAIL(error, ERROR_REFUSED, "the imports fail together, though none fails alone: %s",
                        text_or(json_text(json_array_get(errors, 0), "summary"), "no reason given"));
    }
    return true;
}

/* Without the run's plan, every sensitive attribute counts as one that the create may have made. */
static void list_missing_secrets(const json_t *finding, const json_t *change, Buf *missing) {
    AUTO_LIST List names = {0};
    const char *name = NULL;
    json_t *mark = NULL,
           *marks = json_at(finding, "secrets") ? NULL : json_at(change, "change.before_sensitive");
    json_to_list(json_at(finding, "secrets"), &names);
    json_object_foreach (marks, name, mark)
        if (json_holds_true(mark))
            list_add(&names, name);
    for (size_t i = 0; i < names.count; i++)
        if (json_is_blank(json_object_get(json_at(change, "change.before"), names.items[i])))
            buf_printf(missing, "%s%s", missing->length ? ", " : "", names.items[i]);
}

static void judge(json_t *finding, const json_t *change) {
    AUTO_BUF Buf names = {0};
    if (!json_at(change, "change.importing")) {
        finding_set(finding, "not-importable", NOT_DECLARED);
        return;
    }
    const json_t *paths = json_at(change, "change.replace_paths");
    for (size_t i = 0; i < json_array_size(paths); i++)
        buf_printf(&names, "%s%s", i ? ", " : " to set ",
                   text_or(json_string_value(json_array_get(json_array_get(paths, i), 0)), "?"));
    /* Nothing has used it yet, so it is as good as one that Terraform has tainted. */
    json_put_flag(finding, "replaced", change_has_action(change, "delete") && json_flag(finding, "unused"));
    if (json_flag(finding, "replaced"))
        return;
    if (change_has_action(change, "delete")) {
        finding_set(finding, "would-be-replaced",
                    "the run created it, but once imported it would be replaced%s", buf_text(&names));
        return;
    }
    list_missing_secrets(finding, change, &names);
    if (names.length)
        finding_set(finding, "secret",
                    "the run created it, but an import brings it back without its secret (%s). Replace it, "
                    "unless that is meant to be empty",
                    names.data);
    else
        json_put_flag(finding, "clean", change_has_action(change, "no-op"));
}

bool preview_imports(Recovery *recovery, json_t *candidates, Preview *preview, Error *error) {
    char path[64];
    close_descriptor(&preview->plan);
    *preview = (Preview){engine_file("", path)};
    if (!plan_importable(recovery->engine, candidates, path, error))
        return false;
    if (!json_array_size(candidates))
        return true;
    AUTO_JSON json_t *shown = engine_show(recovery->engine, path, NUMBERS_ROUNDED, error);
    AUTO_JSON json_t *by_address = json_object();
    size_t imports = 0;
    preview->pure = !json_array_size(json_at(shown, "action_invocations"));
    JSON_EACH (change, json_at(shown, "resource_changes")) {
        preview->pure &= change_has_action(change, "no-op") || change_has_action(change, "read");
        imports += json_at(change, "change.importing") != NULL;
        if (!json_at(change, "deposed"))
            json_object_set(by_address, text_or(json_text(change, "address"), ""), change);
    }
    for (size_t i = 0; shown && i < json_array_size(candidates); i++)
        judge(json_array_get(candidates, i),
              json_object_get(by_address, json_text(json_array_get(candidates, i), "target")));
    drop_rejected(candidates);
    preview->pure &= imports == json_array_size(candidates);
    return shown != NULL;
}
