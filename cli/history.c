#include "cli/fleet.h"

#include "cli/table.h"

static int history(const Options *options) {
    Error error;
    AUTO_JSON json_t *report = link_ask_once(options, "history", &error);
    if (!report)
        return say_error(&error);
    const json_t *events = json_at(report, "history");
    AUTO(table_clear) Table table = table_new("TIME,INSTANCE,EVENT,DETAIL");
    JSON_EACH (event, events) {
        table_cell(&table, "%.19sZ", time_text(json_time(event, "at")).text);
        table_cell(&table, "%s", text_or(json_text(event, "instance"), "-"));
        table_cell(&table, "%s", text_or(json_text(event, "event"), "-"));
        table_cell(&table, "%s", text_or(json_text(event, "detail"), "-"));
    }
    if (options->json)
        print_json(report);
    else if (json_array_size(events))
        table_print(&table, stdout);
    else
        puts("Nothing has happened to this fleet yet.");
    return EXIT_DONE;
}

const Command command_history = {
    "history", history, "fleet app config json ", 0, 0, "[OPTIONS]", "Show the fleet's latest 200 events",
    NULL,
};
