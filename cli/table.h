/* Aligned columns. Cells are defused, since they come from records and other users' runs. */
#pragma once

#include "base/text.h"

#include <stdio.h>

typedef struct {
    size_t columns;
    List cells;
} Table;

/* `titles` are joined by commas. */
Table table_new(const char *titles);
void table_cell(Table *table, const char *format, ...) PRINTF(2, 3);
void table_print(const Table *table, FILE *out);
void table_clear(Table *table);
