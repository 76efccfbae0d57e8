/* Feeds every seed to its target, with any compiler. Usage: replay SEEDS-FOLDER */
#include "tests/fuzz/fuzz.h"

#include "base/file.h"

#include <stdio.h>

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    fuzz_setup();
    for (const Target *target = targets; target->name; target++) {
        AUTO_FREE char *folder = xasprintf("%s/%s", argv[1], target->name);
        AUTO_LIST List names = {0};
        Error error;
        REQUIRE(folder_list(folder, &names, &error) && names.count > 0);
        for (size_t i = 0; i < names.count; i++) {
            AUTO_FREE char *path = xasprintf("%s/%s", folder, names.items[i]);
            AUTO_BUF Buf input = {0};
            fprintf(stderr, "%s\n", path);
            REQUIRE(file_read(path, MIB, &input, &error));
            target->run(&input);
        }
    }
    return 0;
}
