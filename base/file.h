#pragma once

#include "base/error.h"

#include <sys/types.h>

/* A missing file is ERROR_NOT_FOUND. */
MUST_USE bool file_read(const char *path, size_t limit, Buf *out, Error *error);
MUST_USE bool file_read_fd(int fd, const char *name, size_t limit, Buf *out, Error *error);
/* A small file without the white space around it, or NULL. */
char *file_read_word(const char *path);
/* Drops a UTF-8 byte-order mark, and refuses what cannot be UTF-8 text. */
MUST_USE bool file_check_text(Buf *bytes, const char *name, Error *error);
/* A file's one line, unchanged but for a byte-order mark and the line ending. */
char *secret_read_line(const char *path, Error *error);
/* The same for a token or an address, which is not empty and holds no space. */
char *secret_read(const char *path, Error *error);
bool write_all(int fd, const void *data, size_t length);

/* Atomic and durable: temporary file, fsync, rename, fsync of the folder. */
MUST_USE bool file_write(const char *path, const char *text, mode_t mode, Error *error);
/* Durable too. A missing file is no error. */
MUST_USE bool file_remove(const char *path, Error *error);
bool file_exists(const char *path);

MUST_USE bool folder_make(const char *path, mode_t mode, Error *error);
/* Sorted names, without those that start with a dot. A missing folder is empty. */
MUST_USE bool folder_list(const char *path, List *names, Error *error);
/* Removes a folder that holds only files. */
void folder_remove(const char *path);
/* Where the user's "runs" and the like go when there is no supervisor, or NULL if the user has no home. */
char *own_folder(const char *name);
