#include "base/memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *checked(void *memory) {
    if (!memory) {
        fputs("launchpad: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xcalloc(size_t count, size_t size) {
    return checked(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xrealloc(void *memory, size_t size) {
    return checked(realloc(memory, MAX(size, 1)));
}

void *grow_array(void *array, size_t count, size_t size) {
    /* The capacity is implied: the array doubles whenever its count is a power of two. */
    if ((count & (count - 1)) == 0)
        array = checked(reallocarray(array, MAX(count * 2, 1), size));
    memset((char *)array + count * size, 0, size);
    return array;
}

void *take_pointer(void *variable) {
    void *value = *(void **)variable;
    *(void **)variable = NULL;
    return value;
}

int take_descriptor(int *fd) {
    int value = *fd;
    *fd = -1;
    return value;
}

void free_pointer(void *variable) {
    free(take_pointer(variable));
}

void close_descriptor(int *fd) {
    int saved = errno;
    if (*fd >= 0)
        close(take_descriptor(fd));
    errno = saved;
}
