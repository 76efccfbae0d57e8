#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"

#define assert_contains(text, part)                                                                          \
    do {                                                                                                     \
        if (!strstr((text), (part)))                                                                         \
            fail_msg("\"%s\" lacks \"%s\"", (text), (part));                                                 \
    } while (0)

/* Borrows a string as a Buf. */
#define BUF(text) (&(Buf){(char *)(text), strlen(text), 0})
