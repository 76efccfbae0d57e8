#include "tests/fuzz/fuzz.h"

#include "base/encoding.h"
#include "rollout/app/app.h"
#include "terraform/guard/guard.h"

void fuzz_yaml(const Buf *input) {
    Error error;
    AUTO_JSON json_t *document = yaml_read(input, "it", &error);
    REQUIRE(document || is_defused(error.text));
}

void fuzz_gzip(const Buf *input) {
    AUTO_BUF Buf packed = {0};
    AUTO_BUF Buf plain = {0};
    Error error;
    REQUIRE(!gzip_unpack(input, MIB, &plain, &error) || plain.length <= MIB);
    buf_clear(&plain);
    gzip_pack(input->data, input->length, &packed);
    REQUIRE(gzip_unpack(&packed, MIB, &plain, &error) && plain.length == input->length &&
            !memcmp(buf_text(&plain), input->data, plain.length));
}

static json_t *json_on_line(const Buf *input, size_t number) {
    AUTO_BUF Buf line = line_of(input, number);
    return json_loads(line.data, 0, NULL);
}

/* The record, the instances and the deployment, one on each line. */
void fuzz_app(const Buf *input) {
    AUTO(stored_clear) Stored stored = {line_of(input, 0), "1", NOW};
    AUTO(app_view_clear) AppView view = {.instances = json_on_line(input, 1),
                                         .deployment = json_on_line(input, 2)};
    AppSettings settings = {SECOND, HOUR, MINUTE, MINUTE};
    Error error;
    if (!app_record_parse(&stored, &view.record, &error))
        return;
    JSON_EACH (each, view.instances)
        if (!json_text(each, "state")) /* which foundry_instances always gives */
            return;
    AppDecision next = app_decide(&view, &settings);
    REQUIRE(is_defused(next.reason.text));
    JSON_EACH (each, next.step == STEP_DEPLOY ? view.instances : NULL)
        REQUIRE(foundry_instance_is_dead(each) ||
                text_equal(json_text(each, "presence.closed_for"), json_text(view.record.document, "round")));
    AUTO_JSON json_t *report = app_report(&view, &settings);
    REQUIRE(report);
    app_record_enter(&view.record, APP_IDLE, "finished", next.reason.text);
}

/* What a container stands on, and on the next line a plan. */
void fuzz_dependencies(const Buf *input) {
    AUTO_JSON json_t *dependencies = json_on_line(input, 0);
    AUTO_JSON json_t *plan = json_on_line(input, 1);
    AUTO(verdict_clear) Verdict verdict = {0};
    Error error;
    if (!guard_check_dependencies(plan, dependencies, &(List){(char *[]){"module.a", NULL}, 1}, &(List){0},
                                  &verdict, &error))
        return;
    guard_check_footing(plan, NULL, dependencies, json_at(plan, "surroundings"), &(List){0}, &verdict);
    for (size_t i = 0; i < verdict.count; i++)
        REQUIRE(is_defused(verdict.findings[i].problem) && is_defused(verdict.findings[i].address));
}
