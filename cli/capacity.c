/* capacity and reserve. */
#include "cli/fleet.h"

#include "base/message.h"

static PRINTF(2, 3) void line(const char *label, const char *format, ...) {
    char text[1200];
    SET_FORMATTED(text, format);
    printf("%-11s%s\n", label, text_defuse(text));
}

static int term(const json_t *report, const char *name) {
    return (int)json_int(json_at(report, "terms"), name);
}

static void print_metric(const json_t *report) {
    const char *metric = json_text(report, "terms.metric"), *override = json_text(report, "terms.override");
    line("Minimum", "%d%s%s%s", term(report, "minimum"), override ? ", under [override " : "",
         text_or(override, ""), override ? "]" : "");
    line("Maximum", "%d", term(report, "maximum"));
    if (text_after(metric, "busy"))
        line("Busy", "%d of %d runners (%.0f%%)", term(report, "busy"), term(report, "base"),
             100.0 * term(report, "busy") / MAX(term(report, "base"), 1));
    if (json_text(report, "terms.trouble"))
        line("Jobs", "not known, so the size holds: %s", json_text(report, "terms.trouble"));
    else if (text_ends(metric, "jobs"))
        line("Jobs", "%d queued and %d running", term(report, "queued"), term(report, "running"));
    if (term(report, "suggested") >= 0)
        line("Suggested", "%d, by metric = %s", term(report, "suggested"), text_or(metric, "?"));
}

static void print_reservations(const json_t *report) {
    JSON_EACH (each, json_at(report, "reservations"))
        line("Reserved", "%d more until %.19sZ, by %s%s%s", (int)json_int(each, "runners"),
             time_text(json_time(each, "until")).text, text_or(json_text(each, "by"), "?"),
             json_text(each, "reason") ? ": " : "", text_or(json_text(each, "reason"), ""));
}

static void print_outcome(const json_t *report) {
    int runners = (int)json_int(report, "runners"), each = MAX(term(report, "runners_per_instance"), 1);
    int instances = (int)json_int(report, "instances"), size = (int)json_int(report, "size");
    line("Bounded", "%d, within the minimum and the maximum", term(report, "bounded"));
    if (json_time(report, "terms.delayed_until"))
        line("Delay", "%d stay until %.19sZ, by scale_down_delay", runners,
             time_text(json_time(report, "terms.delayed_until")).text);
    bool bent =
        instances != MAX(((int64_t)runners + each - 1) / each, 1) && !json_text(report, "terms.trouble");
    line("Wanted", "%d runner%s at %d each: %d instance%s%s", runners, plural((size_t)runners), each,
         instances, plural((size_t)instances),
         bent ? ", given those that are stopped, and the cloud's own bounds" : "");
    if (json_int(report, "count") < size)
        line("Short", "the cloud has only %d of the %d that it is set to", (int)json_int(report, "count"),
             size);
    if (json_text(report, "waiting"))
        line("Now", "%d, and waiting: %s", size, json_text(report, "waiting"));
    else if (json_text(report, "leaver"))
        line("Now", "%d, and instance %s is to leave. If it stays, see: launchpadctl status", size,
             json_text(report, "leaver"));
    else
        line("Now", "%d%s", size, size < instances ? ", and growing" : "");
}

static int capacity(const Options *options) {
    Error error;
    AUTO_JSON json_t *report = link_ask_once(options, "capacity", &error);
    if (!report)
        return say_error(&error);
    if (options->json) {
        print_json(report);
        return EXIT_DONE;
    }
    if (json_at(report, "terms"))
        print_metric(report);
    print_reservations(report);
    if (json_at(report, "terms"))
        print_outcome(report);
    if (!json_flag(report, "current") || !json_at(report, "terms"))
        puts(
            "No instance is sizing the fleet just now. If this lasts, see: journalctl -u launchpad-capacity");
    return EXIT_DONE;
}

static int reserve(const Options *options) {
    int64_t runners = 0;
    Millis length = 0;
    Error error;
    if (!text_to_number(options->operands.items[0], &runners))
        return SAY_AND_EXIT(EXIT_USAGE, "give a number of runners, as in: launchpadctl reserve 4 --for 30m");
    if (!duration_parse(text_or(options->length, "10m"), &length, &error))
        return say_error(&error);
    AUTO(link_clear) Link link = {.options = options};
    AUTO_JSON json_t *request = message_new("reserve");
    json_put_int(request, "runners", runners);
    json_put_int(request, "for_ms", length);
    json_put_text(request, "reason", options->reason);
    AUTO_JSON json_t *report = link_ask(&link, request, &error);
    if (!report)
        return say_error(&error);
    if (options->json)
        print_json(report);
    else if (runners)
        print_reservations(report);
    else
        puts("No reservation is left.");
    return EXIT_DONE;
}

const Command command_capacity = {
    "capacity",
    capacity,
    "config json ",
    0,
    0,
    "[OPTIONS]",
    "Show how the fleet's size was worked out",
    "It needs a [capacity] section.",
};

const Command command_reserve = {
    "reserve",
    reserve,
    "for reason config json ",
    1,
    1,
    "RUNNERS [OPTIONS]",
    "Ask for more runners for a while",
    "The runners come on top of what the metric suggests, up to max_runners. 0 drops every reservation.\n\n"
    "  launchpadctl reserve 10 --for 30m",
};
