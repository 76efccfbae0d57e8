#include "run/folder.h"

#include "base/encoding.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define KEPT_RUNS 50
/* Set aside when a run starts, so that a disk that fills later loses neither exit code nor journal. */
#define EVENTS_ROOM (32 * KIB)
#define OUTPUT_ROOM (256 * KIB)

char *run_id_new(void) {
    time_t now = time(NULL);
    struct tm parts;
    char stamp[32];
    strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", gmtime_r(&now, &parts));
    AUTO_FREE char *random = random_hex(4);
    return xasprintf("%s-%s", stamp, random);
}

bool run_id_valid(const char *id) {
    return text_is_word(id, "-") && strlen(id) < sizeof(((Run *)0)->id);
}

bool commit_id_valid(const char *id) {
    size_t length = strspn(text_or(id, ""), "0123456789abcdef");
    return (length == 40 || length == 64) && !id[length];
}

/* Everyone on the machine can read these. So no argument and no variable is among them. */
static json_t *first_event(const json_t *order, uid_t reader) {
    static const char *const copied[] = {"id", "kind", "program", "directory", "job_url"};
    json_t *event = json_pack("{si sI}", "format", RUN_FORMAT, "uid", (json_int_t)reader);
    for (size_t i = 0; i < COUNT(copied); i++) {
        char text[4096];
        SET_TEXT(text, "%s", text_or(json_text(order, copied[i]), ""));
        json_put_text(event, copied[i], text_or(text, NULL));
    }
    json_put_text(event, "commit",
                  commit_id_valid(json_text(order, "commit")) ? json_text(order, "commit") : NULL);
    AUTO_FREE char *boot = boot_id();
    json_put_text(event, "boot_id", boot);
    json_put_time(event, "started_at", wall_now());
    json_put_process(event, "worker", json_process(order, "worker"));
    return event;
}

static int create_in(const char *folder, const char *name, mode_t mode, uid_t owner, size_t room) {
    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || fchmod(fd, mode) < 0 || fchown(fd, owner, (gid_t)-1) < 0)
        return -1;
    /* Not every file system can do this. */
    return fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)room) == 0 || (errno != ENOSPC && errno != EDQUOT)
               ? take_descriptor(&fd)
               : -1;
}

int run_create(const char *runs_folder, const json_t *order, uid_t reader, Error *error) {
    AUTO_FREE char *folder = xasprintf("%s/%s", runs_folder, json_text(order, "id"));
    AUTO_FREE char *draft = xasprintf("%s/.draft-XXXXXX", runs_folder);
    if (!folder_make(runs_folder, 0755, error))
        return -1;
    if (!mkdtemp(draft)) {
        error_set_errno(error, "cannot create a run in %s", runs_folder);
        return -1;
    }
    AUTO_JSON json_t *event = first_event(order, reader);
    AUTO_FREE char *line = json_line(event);
    AUTO_CLOSE int events = create_in(draft, "events", 0644, geteuid(), EVENTS_ROOM);
    AUTO_CLOSE int out = create_in(draft, "stdout", 0600, reader, OUTPUT_ROOM);
    AUTO_CLOSE int err = create_in(draft, "stderr", 0600, reader, OUTPUT_ROOM);
    struct flock lock = {.l_type = F_WRLCK};
    if (events >= 0 && out >= 0 && err >= 0 && fcntl(events, F_OFD_SETLK, &lock) == 0 &&
        write_all(events, line, strlen(line)) && chmod(draft, 0755) == 0 && rename(draft, folder) == 0)
        return take_descriptor(&events);
    error_set_errno(error, "cannot create %s", folder);
    folder_remove(draft);
    return -1;
}

void run_record(int events, json_t *event) {
    AUTO_FREE char *line = json_line(event);
    write_all(events, line, strlen(line)); /* a full disk must not end an apply */
    json_decref(event);
}

bool run_output_reserve(int fd, int64_t *reserved) {
    struct stat file;
    if (fstat(fd, &file) < 0)
        return false;
    bool first = *reserved == 0;
    *reserved = MAX(*reserved, (int64_t)OUTPUT_ROOM);
    bool had_room = file.st_size + (off_t)(4 * KIB) < *reserved;
    if (file.st_size + (off_t)(OUTPUT_ROOM / 2) > *reserved &&
        (fallocate(fd, FALLOC_FL_KEEP_SIZE, file.st_size, OUTPUT_ROOM) == 0 || errno == EOPNOTSUPP))
        *reserved = file.st_size + (off_t)OUTPUT_ROOM;
    return had_room || (first && *reserved > file.st_size);
}

bool run_output_is_cut(int fd) {
    struct stat file;
    struct statvfs disk;
    return fstat(fd, &file) == 0 && (size_t)file.st_size >= OUTPUT_ROOM && fstatvfs(fd, &disk) == 0 &&
           disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < OUTPUT_ROOM;
}

static json_t *merge_events(const Buf *text) {
    json_t *facts = json_object();
    for (const char *line = buf_text(text), *end; (end = strchr(line, '\n')); line = end + 1) {
        AUTO_JSON json_t *event = json_loadb(line, (size_t)(end - line), 0, NULL);
        json_object_update(facts, event);
    }
    return facts;
}

bool run_read(const char *runs_folder, const char *id, Run *run, Error *error) {
    run_clear(run);
    if (!run_id_valid(id))
        return FAIL(error, ERROR_NOT_FOUND, "'%s' is not a run id", id);
    SET_TEXT(run->id, "%s", id);
    run->folder = xasprintf("%s/%s", runs_folder, id);
    AUTO_FREE char *path = xasprintf("%s/events", run->folder);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    /* The lock is tested before reading: a run process that has let go has written all that it will. */
    struct flock lock = {.l_type = F_RDLCK};
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
        return FAIL_ERRNO(error, "cannot open %s", path);
    run->state = lock.l_type == F_UNLCK ? RUN_LOST : RUN_RUNNING;
    AUTO_BUF Buf text = {0};
    if (!file_read_fd(fd, path, MIB, &text, error))
        return false;
    run->facts = merge_events(&text);
    if (json_at(run->facts, "exit_code")) {
        run->state = RUN_ENDED;
    } else if (run->state == RUN_LOST) {
        AUTO_FREE char *boot = boot_id();
        if (text_equal(boot, json_text(run->facts, "boot_id")) &&
            process_alive(json_process(run->facts, "child")))
            run->state = RUN_RUNNING;
    }
    return json_check_format(run->facts, RUN_FORMAT, path, error);
}

static int by_start(const void *a, const void *b) {
    return strcmp(text_or(json_text(((const Run *)a)->facts, "started_at"), ""),
                  text_or(json_text(((const Run *)b)->facts, "started_at"), ""));
}

bool runs_read(const char *runs_folder, Runs *runs, Error *error) {
    AUTO_LIST List ids = {0};
    if (!folder_list(runs_folder, &ids, error))
        return false;
    for (size_t i = 0; i < ids.count; i++) {
        Run run = {0};
        bool readable = run_read(runs_folder, ids.items[i], &run, error);
        bool unknown = !run.facts && error->kind != ERROR_NOT_FOUND;
        if (readable || (run.facts && run.state == RUN_RUNNING))
            *APPEND(runs->items, runs->count) = run;
        else
            run_clear(&run);
        if (unknown)
            return false;
    }
    if (runs->count)
        qsort(runs->items, runs->count, sizeof(Run), by_start);
    return true;
}

void runs_prune(const char *runs_folder) {
    AUTO(runs_clear) Runs runs = {0};
    Error ignored;
    if (!runs_read(runs_folder, &runs, &ignored))
        return;
    for (size_t i = 0; i + KEPT_RUNS < runs.count; i++) {
        const Run *run = &runs.items[i];
        /* The grace lets whoever follows a long run read its end. */
        bool fresh = wall_now() - json_time(run->facts, "ended_at") < MINUTE;
        if (run->state != RUN_RUNNING && !run_notice(run) && !fresh)
            folder_remove(run->folder);
    }
}

const char *run_state_name(RunState state) {
    return (const char *const[]){"running", "ended", "lost"}[state];
}

void run_clear(Run *run) {
    free(run->folder);
    json_decref(run->facts);
    *run = (Run){0};
}

void runs_clear(Runs *runs) {
    for (size_t i = 0; i < runs->count; i++)
        run_clear(&runs->items[i]);
    free(runs->items);
    *runs = (Runs){0};
}

const char *run_notice(const Run *run) {
    if (!json_at(run->facts, "fleet"))
        return NULL;
    const char *notice = "failed";
    if (run->state == RUN_RUNNING)
        notice = "started";
    else if (run->state == RUN_ENDED && json_int(run->facts, "exit_code") == 0)
        notice = "succeeded";
    else if (json_flag(run->facts, "unchanged"))
        notice = "unchanged";
    AUTO_FREE char *path = xasprintf("%s/notified", run->folder);
    AUTO_FREE char *delivered = file_read_word(path);
    return text_equal(delivered, notice) || text_equal(json_text(run->facts, "notified"), notice) ? NULL
                                                                                                  : notice;
}

bool run_notice_delivered(const Run *run, const char *notice, Error *error) {
    AUTO_FREE char *path = xasprintf("%s/notified", run->folder);
    if (file_write(path, notice, 0644, error))
        return true;
    /* On a full disk, only the events have room. */
    AUTO_FREE char *events_path = xasprintf("%s/events", run->folder);
    AUTO_FREE char *line = xasprintf("{\"notified\":\"%s\"}\n", notice);
    AUTO_CLOSE int events = open(events_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    return events >= 0 && write_all(events, line, strlen(line)) && fdatasync(events) == 0;
}

/* By their command lines, since a job can move the folder of its runs. */
size_t run_processes_signal(int signal) {
    AUTO_FREE Process *processes = NULL;
    size_t count = 0, runs = 0;
    Error ignored;
    if (!process_list(&processes, &count, &ignored))
        return 1;
    for (const Process *each = processes; each < processes + count; each++) {
        AUTO_LIST List arguments = {0};
        process_arguments(each->id.pid, &arguments);
        if (arguments.count != 2 || !text_equal(arguments.items[0], "launchpad-run") ||
            !text_equal(arguments.items[1], "--keeper"))
            continue;
        runs++;
        if (signal)
            process_signal(each->id, signal);
    }
    return runs;
}
