#include "cli/fleet.h"

#include "base/message.h"

static void print_finding(const json_t *finding) {
    const char *level = text_or(json_text(finding, "level"), "?");
    AUTO_FREE char *line =
        xasprintf("  %-9s%-14s%s", text_equal(level, "problem") ? "PROBLEM" : level,
                  text_or(json_text(finding, "check"), "?"), text_or(json_text(finding, "text"), ""));
    puts(text_defuse(line));
    AUTO_FREE char *fix = xstrdup(json_text(finding, "fix"));
    if (fix)
        printf("%25sFix: %s\n", "", text_defuse(fix));
}

int doctor_print(const json_t *report, bool json) {
    size_t problems = (size_t)json_int(report, "problems"), warnings = (size_t)json_int(report, "warnings");
    const json_t *findings = json_at(report, "findings");
    char before[80] = "";
    JSON_EACH (finding, !json ? findings : NULL) {
        char heading[sizeof(before)];
        SET_TEXT(heading, "%s%s", json_text(finding, "instance") ? "Instance " : "Fleet",
                 text_or(json_text(finding, "instance"), ""));
        if (!text_equal(text_defuse(heading), before))
            puts(heading);
        SET_TEXT(before, "%s", heading);
        print_finding(finding);
    }
    if (json)
        print_json(report);
    else
        printf("\n%zu problem%s, %zu warning%s.\n", problems, plural(problems), warnings, plural(warnings));
    return problems ? EXIT_REFUSED : EXIT_DONE;
}

static int doctor(const Options *options) {
    AUTO(link_clear) Link link = {.options = options};
    if (options->instance && !link_is_outside(&link))
        return SAY_AND_EXIT(EXIT_USAGE,
                            "--instance goes with --fleet. Without them, doctor examines this machine");
    AUTO_JSON json_t *request = message_new("doctor");
    json_put_flag(request, "fix", options->fix);
    Error error;
    AUTO_JSON json_t *report = link_ask(&link, request, &error);
    return report ? doctor_print(report, options->json) : say_error(&error);
}

const Command command_doctor = {
    "doctor",
    doctor,
    "fix fleet instance app config json ",
    0,
    0,
    "[OPTIONS]",
    "Check the fleet's set-up, and say how to correct it",
    "It checks the fleet's own settings, each permission, the store, state access, the clock, the runners,\n"
    "their hooks and protection. With --fleet on Azure, each instance examines itself through Run Command.\n"
    "It exits with 3 if it finds a problem. Only --fix changes anything.",
};
