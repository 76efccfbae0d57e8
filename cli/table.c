#include "cli/table.h"

Table table_new(const char *titles) {
    Table table = {0};
    for (; titles; titles = text_after(strchr(titles, ','), ","), table.columns++)
        list_addf(&table.cells, "%.*s", (int)strcspn(titles, ","), titles);
    return table;
}

void table_cell(Table *table, const char *format, ...) {
    char text[2048];
    SET_FORMATTED(text, format);
    list_add(&table->cells, text_defuse(text));
}

void table_print(const Table *table, FILE *out) {
    AUTO_FREE size_t *widths = xcalloc(table->columns, sizeof(size_t));
    for (size_t i = 0; i < table->cells.count; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], strlen(table->cells.items[i]));
    for (size_t i = 0; i < table->cells.count; i++) {
        if ((i + 1) % table->columns)
            fprintf(out, "%-*s  ", (int)widths[i % table->columns], table->cells.items[i]);
        else
            fprintf(out, "%s\n", table->cells.items[i]);
    }
}

void table_clear(Table *table) {
    list_clear(&table->cells);
}
