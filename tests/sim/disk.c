/* A machine's files. A write is atomic and durable, as file_write is, and can fail. */
#include "tests/sim/sim.h"

#include "base/file.h"
#include "base/paths.h"
#include "rollout/protection.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A descriptor is this plus the file's place on its disk. The first stands for any file that is only held. */
#define FIRST_DESCRIPTOR 1000

WRAP(open64);
WRAP(close);
WRAP(flock);
WRAP(stat64);
WRAP(lstat64);
WRAP(fstat64);
WRAP(unlink);
WRAP(rename);

static File *slot_of(const Disk *disk, const char *path) {
    size_t length = strlen(path);
    for (File *file = disk->files; file < disk->files + disk->file_count; file++)
        if (file->length == length && memcmp(file->path, path, length) == 0)
            return file;
    return NULL;
}

File *disk_find(const Machine *machine, const char *path) {
    File *file = machine && path ? slot_of(&machine->disk, path) : NULL;
    return file && file->text ? file : NULL;
}

void disk_put(Machine *machine, const char *path, const char *text) {
    Disk *disk = &machine->disk;
    File *file = slot_of(disk, path);
    if (!text && !(file && file->text))
        return;
    if (!file) {
        file = OWN_APPEND(disk->files, disk->file_count);
        *file = (File){own_copy(path), .length = strlen(path)};
    }
    AUTO_FREE char *before = file->text;
    bool news = !text != !before;
    file->text = own_copy(text);
    if (!text && text_after(path, RESCUED_FOLDER) && text_ends(path, ".tfstate"))
        check_discard(before);
    file->written_at = world.now + machine->skew;
    disk->marked |= text && text_equal(path, MARKER_PATH);
    if (text_equal(path, MARKER_PATH))
        check_marker(machine, text);
    machine->asked |= text && text_equal(path, MARKER_PATH);
    machine->asked &= text || !text_equal(path, CLOSED_RUNNERS_PATH) || world.current == machine->releaser;
    if (text && text_equal(path, PROTECTION_PATH))
        check_claim(machine);
    if (text && text_equal(path, EVICTION_PATH))
        check_notice(machine, text);
    if (news && !TEXT_IS_ONE_OF(path, WAITING_PATH, PROTECTION_PATH))
        machine_stir(machine);
}

void disk_remove(Machine *machine, const char *prefix) {
    for (File *file = machine->disk.files; file < machine->disk.files + machine->disk.file_count; file++)
        if (text_after(file->path, prefix))
            free_pointer(&file->text);
}

bool file_exists(const char *path) {
    return disk_find(here(), path) != NULL;
}

bool file_read(const char *path, size_t limit, Buf *out, Error *error) {
    const File *file = disk_find(here(), path);
    if (!file)
        return FAIL(error, ERROR_NOT_FOUND, "%s", path);
    buf_add(out, file->text, strlen(file->text));
    return true;
}

char *file_read_word(const char *path) {
    const File *file = disk_find(here(), path);
    if (text_equal(path, "/proc/sys/kernel/random/boot_id"))
        return xasprintf("%08x-0000-0000-0000-000000000000", here() ? here()->boot : 0);
    return file ? xstrdup(file->text) : NULL;
}

bool file_write(const char *path, const char *text, mode_t mode, Error *error) {
    if (!world.scenario.harsh && text_equal(path, PROTECTION_PATH)) {
        disk_put(here(), path, text);
        return true;
    }
    here()->claims_protection |= text_equal(path, PROTECTION_PATH);
    if (!call_local(error))
        return false;
    if (world.now < here()->disk.full_until && !text_after(path, RUNTIME_FOLDER))
        return FAIL(error, ERROR_FAILED, "cannot write %s: No space left on device", path);
    disk_put(here(), path, text);
    call_local_done();
    return true;
}

bool file_remove(const char *path, Error *error) {
    if (!file_exists(path))
        return true;
    if (!call_local(error))
        return false;
    disk_put(here(), path, NULL);
    call_local_done();
    return true;
}

bool folder_make(const char *path, mode_t mode, Error *error) {
    return true;
}

bool folder_list(const char *path, List *names, Error *error) {
    for (size_t i = 0; here() && i < here()->disk.file_count; i++) {
        const File *file = &here()->disk.files[i];
        const char *name = file->text ? text_after(text_after(file->path, path), "/") : NULL;
        if (name)
            list_add(names, name);
    }
    return true;
}

char *own_folder(const char *name) {
    return NULL;
}

int fake_open64(const char *path, int flags, ...) {
    const File *file = disk_find(here(), path);
    errno = ENOENT;
    if (file)
        return FIRST_DESCRIPTOR + 1 + (int)(file - here()->disk.files);
    return flags & O_CREAT ? FIRST_DESCRIPTOR : -1;
}

static const File *opened(int fd) {
    return &here()->disk.files[fd - FIRST_DESCRIPTOR - 1];
}

bool file_read_fd(int fd, const char *name, size_t limit, Buf *out, Error *error) {
    return file_read(opened(fd)->path, limit, out, error);
}

/* A recorder closes its input to let the run process go. */
int fake_close(int fd) {
    if (fd == STDIN_FILENO)
        task_wake(world.current->apply->run);
    return 0;
}

int fake_flock(int fd, int operation) {
    return 0;
}

int fake_stat64(const char *path, struct stat64 *facts) {
    const File *file = disk_find(here(), path);
    *facts = (struct stat64){.st_mode = S_IFREG, .st_nlink = 1, .st_ino = 1};
    if (file)
        facts->st_mtim = (struct timespec){file->written_at / SECOND, file->written_at % SECOND * 1000000};
    return file || text_after(path, "/proc/") ? 0 : -1;
}

int fake_lstat64(const char *path, struct stat64 *facts) {
    return fake_stat64(path, facts);
}

int fake_fstat64(int fd, struct stat64 *facts) {
    return fake_stat64(opened(fd)->path, facts);
}

int fake_unlink(const char *path) {
    if (text_equal(path, PROTECTION_PATH))
        here()->claims_protection = false;
    disk_put(here(), path, NULL);
    return 0;
}

int fake_rename(const char *from, const char *to) {
    if (file_exists(from))
        disk_put(here(), to, disk_find(here(), from)->text);
    return fake_unlink(from);
}
