/* Allocation and scope-bound cleanup.
 * Out of memory aborts: every program here resumes after being killed, and that path is the tested one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#define MUST_USE __attribute__((warn_unused_result))

#define AUTO(function) __attribute__((cleanup(function)))
#define AUTO_FREE AUTO(free_pointer)
#define AUTO_CLOSE AUTO(close_descriptor)

/* Moves a pointer out of a variable that has a cleanup. */
#define TAKE(pointer) ((__typeof__(pointer))take_pointer(&(pointer)))

/* Adds a zeroed element to a heap array and yields its address. */
#define APPEND(array, count) ((array) = grow_array((array), (count), sizeof(*(array))), &(array)[(count)++])

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
void *grow_array(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
void *take_pointer(void *variable);
int take_descriptor(int *fd);
void free_pointer(void *variable);
void close_descriptor(int *fd);
