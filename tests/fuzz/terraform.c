/* What the engine writes, and what a run leaves on the disk. */
#include "tests/fuzz/fuzz.h"

#include "base/file.h"
#include "recovery/journal.h"
#include "run/folder.h"
#include "terraform/guard/guard.h"
#include "terraform/plan.h"
#include "terraform/plan_file.h"
#include "terraform/state_file.h"

#include <fcntl.h>

void fuzz_events(const Buf *input) {
    AUTO_FREE char *path = xasprintf("%s/events", scratch_folder());
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    REQUIRE(write_all(fd, input->data, input->length));
    AUTO(run_clear) Run run = {0};
    Error error;
    if (!run_read("/tmp", path_name(scratch_folder()), &run, &error))
        return;
    REQUIRE((run.state == RUN_ENDED) == (json_at(run.facts, "exit_code") != NULL));
    REQUIRE(!text_equal(run_notice(&run), "succeeded") || run.state == RUN_ENDED);
}

/* Whatever we write in a journal, we can read. */
static void read_back(JournalWriter *writer) {
    AUTO(journal_clear) Journal journal = {0};
    Error error;
    journal_mark(writer, "end");
    REQUIRE(journal_add_segment(&journal, writer->run, &writer->text, "it", &error) && journal.sealed);
}

static void note_event(void *context, const OutputEvent *event) {
    buf_printf(context, "%d %s %s %s %d\n", event->kind, event->action, event->address,
               text_or(event->id, "-"), event->deposed);
}

static char *read_in_pieces(const Buf *input, size_t size) {
    Buf seen = {0};
    AUTO(output_clear) OutputReader reader = {note_event, &seen};
    for (size_t at = 0; at < input->length; at += size)
        output_feed(&reader, input->data + at, MIN(size, input->length - at));
    buf_printf(&seen, "%zu %d%d%d%d%d", reader.events, reader.waited, reader.interrupted,
               reader.unlock_failed, reader.abandoned, reader.over);
    return buf_take(&seen);
}

void fuzz_output(const Buf *input) {
    AUTO_FREE char *whole = read_in_pieces(input, input->length);
    AUTO_FREE char *bytes = read_in_pieces(input, 1);
    AUTO_FREE char *pieces = read_in_pieces(input, 2 + input->length % 61);
    REQUIRE(text_equal(whole, bytes) && text_equal(whole, pieces));
    AUTO(journal_writer_clear) JournalWriter writer = {&(State){0}, "run"};
    AUTO(output_clear) OutputReader reader = {journal_event, &writer};
    output_feed(&reader, input->data, input->length);
    read_back(&writer);
}

static bool deletes_fleet(const json_t *plan) {
    const json_t *changes = json_at(plan, "resource_changes");
    JSON_EACH (change, changes)
        if (text_equal(json_text(change, "mode"), "managed") && change_has_action(change, "delete") &&
            text_equal(json_text(change, "type"), "azurerm_linux_virtual_machine_scale_set") &&
            text_equal_nocase(json_text(change, "change.before.id"), FLEET_ID))
            return true;
    return false;
}

void fuzz_plan(const Buf *input) {
    AUTO_BUF Buf text = {0};
    Error error;
    buf_add(&text, input->data, input->length);
    AUTO_JSON json_t *plan =
        file_check_text(&text, "it", &error) ? plan_parse(&text, "it", NUMBERS_ROUNDED, &error) : NULL;
    for (int known = 0; plan && known < 2; known++) {
        AUTO(verdict_clear) Verdict verdict = {0};
        const char *fleet = known ? FLEET_ID : ANY_FLEET;
        if (!guard_check(plan, fleet, known ? 2 : BUSY_UNKNOWN, &(List){0}, &verdict, &error))
            return;
        REQUIRE(!deletes_fleet(plan) || verdict_refuses(&verdict));
        guard_check_spare(plan, fleet, &(List){0}, &verdict);
        guard_check_footing(plan, fleet, NULL, json_at(plan, "surroundings"), &(List){0}, &verdict);
        AUTO_JSON json_t *report = verdict_to_json(&verdict);
        REQUIRE(report);
        for (size_t i = 0; i < verdict.count; i++)
            REQUIRE(is_defused(verdict.findings[i].problem) && !strstr(verdict.findings[i].remedy, "##["));
    }
    AUTO(journal_writer_clear) JournalWriter writer = {&(State){0}, "run"};
    journal_plan(&writer, plan);
    /* An address that we cannot read would hide its events, so it rightly leaves the journal to a person. */
    const char *name = NULL;
    json_t *secrets = NULL;
    AUTO(address_clear) Address address = {0};
    json_object_foreach (writer.planned, name, secrets)
        if (!address_parse(name, &address))
            return;
    read_back(&writer);
}

/* An address that is accepted goes into HCL, so a key must mean the same once it is written out again. */
void fuzz_address(const Buf *input) {
    AUTO(address_clear) Address address = {0};
    AUTO(address_clear) Address again = {0};
    if (!address_parse(input->data, &address))
        return;
    REQUIRE(!strpbrk(input->data, "\r\n"));
    AUTO_FREE char *key = hcl_from_json(address.key);
    AUTO_FREE char *text = xasprintf("%s%s%s.%s[%s]", address.module, *address.module ? "." : "",
                                     address.type, address.name, address.key ? key : "0");
    REQUIRE(address_parse(text, &again) && (!address.key || json_equal(address.key, again.key)));
}

void fuzz_plan_file(const Buf *input) {
    AUTO(plan_file_clear) PlanFile plan = {0};
    REQUIRE(!plan_file_read_backend(input, &plan) || (json_text(plan.backend, "type") && plan.workspace));
}

/* The first line is an address. Wherever the blocks take it, it is one still. */
void fuzz_moves(const Buf *input) {
    AUTO_BUF Buf from = line_of(input, 0);
    AUTO_JSON json_t *moves = json_object();
    AUTO(address_clear) Address address = {0};
    moves_read(input->data, moves);
    AUTO_FREE char *to = moves_follow(moves, from.data);
    REQUIRE(text_equal(to, from.data) || address_parse(to, &address));
}

static size_t count_objects(const StateFile *file) {
    const json_t *resources = json_at(file->document, "resources");
    size_t count = 0;
    JSON_EACH (resource, resources)
        count += json_array_size(json_at(resource, "instances"));
    return count;
}

/* An edit gives a whole state of the same lineage, with every object still in it. */
static void check_edit(char *text, const StateFile *before) {
    AUTO(state_file_clear) StateFile after = {0};
    Error error;
    REQUIRE(state_file_parse(&(Buf){text, strlen(text)}, "it", &after, &error));
    REQUIRE(text_equal(after.lineage, before->lineage) && count_objects(&after) == count_objects(before));
    REQUIRE(after.serial >= before->serial);
}

void fuzz_state(const Buf *input) {
    AUTO(state_file_clear) StateFile file = {0};
    Error error;
    bool whole = state_file_parse(input, "it", &file, &error);
    AUTO_JSON json_t *index = state_file_index(&file);
    List park = {(char *[]){"t.n[1]", "module.m.t.n[\"k\"]", NULL}, 2};
    AUTO_FREE char *parked = state_make_room(input, &(List){0}, &park);
    AUTO_FREE char *back = parked ? state_unpark(&(Buf){parked, strlen(parked)}) : NULL;
    REQUIRE(index && (back || !parked || !whole || file.serial >= 999999999999999));
    if (whole && parked && back) {
        check_edit(parked, &file);
        check_edit(back, &file);
    }
}
