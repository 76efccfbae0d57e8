#include "base/unconfined.h"

#include "base/encoding.h"
#include "base/message.h"
#include "base/systemd.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

/* For systemd to start the unit, and the shell to report. */
#define GRACE (30 * SECOND)

bool process_is_confined(void) {
    return getenv("LAUNCHPAD_CONFINED") != NULL;
}

/* Every user can read a unit's properties, so the shell gets all this on its input, and answers there. */
static char *compose(const Unconfined *what) {
    Buf script = {0};
    for (size_t i = 0; i < what->environment->count; i++) {
        const char *variable = what->environment->items[i];
        buf_printf(&script, "command export ");
        words_quote(&script, variable);
        buf_printf(&script, " 2>/dev/null; ");
    }
    buf_printf(&script, "timeout -s KILL %lld", (long long)(what->timeout / SECOND));
    for (size_t i = 0; i < what->argv->count; i++) {
        buf_printf(&script, " ");
        words_quote(&script, what->argv->items[i]);
    }
    if (what->err == what->out)
        buf_printf(&script, " 2>&1");
    else
        buf_printf(&script, " 2>>/proc/%d/fd/%d", getpid(), what->err);
    buf_printf(&script, " </dev/null; echo $? >&0; exit 0\n");
    return buf_take(&script);
}

static bool start_shell(const Unconfined *what, int input, Error *error) {
    AUTO(systemd_close) Systemd systemd = {0};
    AUTO_FREE char *id = random_hex(8);
    AUTO_FREE char *name = xasprintf("launchpad-command-%s.service", id);
    AUTO_FREE char *description = xasprintf("Launchpad: %s", what->name);
    return systemd_start_transient(&systemd, &(TransientUnit){name, description, "/bin/sh", input, what->out},
                                   error);
}

bool unconfined_run(const Unconfined *what, int *code, Error *error) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(error, "cannot start %s", what->name);
    AUTO_CLOSE int own = pair[0];
    /* A unit that starts after this call has failed gets no script, and so runs nothing. */
    bool started = start_shell(what, pair[1], error);
    close(pair[1]);
    if (!started)
        return FAIL_WITHIN(error, "cannot start %s", what->name);
    AUTO_FREE char *script = compose(what);
    Millis began = monotonic_now();
    char answer[8] = "";
    int64_t number = 0;
    if (*socket_send(own, script, GRACE) ||
        poll(&(struct pollfd){own, POLLIN, 0}, 1, (int)(what->timeout + GRACE)) <= 0 ||
        read(own, answer, sizeof(answer) - 1) <= 0 || !text_to_number(text_trim(answer), &number))
        return FAIL(error, ERROR_FAILED, "%s gave no exit code. See: journalctl -u 'launchpad-command-*'",
                    what->name);
    *code = (int)number;
    return number != 128 + SIGKILL || monotonic_now() - began < what->timeout ||
           FAIL(error, ERROR_FAILED, "%s did not end within %s", what->name,
                duration_text(what->timeout).text);
}
