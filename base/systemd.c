#include "base/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <systemd/sd-bus.h>

#define SERVICE "org.freedesktop.systemd1"
#define MANAGER SERVICE, "/org/freedesktop/systemd1", SERVICE ".Manager"
#define CALL_TIMEOUT_US (20ULL * 1000 * 1000)
/* Time for an interrupted Terraform to save its state when the machine shuts down. */
#define RUN_STOP_TIMEOUT_US (300ULL * 1000 * 1000)

static bool connect_bus(Systemd *systemd, Error *error) {
    /* Nothing else reads this connection, so signals would pile up and a hang-up would go unseen. */
    while (systemd->bus && sd_bus_process(systemd->bus, NULL) > 0)
        continue;
    if (systemd->bus && sd_bus_is_open(systemd->bus) > 0)
        return true;
    systemd_close(systemd);
    int result = sd_bus_open_system(&systemd->bus);
    if (result < 0)
        return FAIL(error, ERROR_UNAVAILABLE, "cannot reach systemd over D-Bus: %s", strerror(-result));
    sd_bus_set_method_call_timeout(systemd->bus, CALL_TIMEOUT_US);
    return true;
}

static bool checked(int result, sd_bus_error *problem, const char *verb, const char *name, Error *error) {
    bool missing = TEXT_IS_ONE_OF(problem->name, SERVICE ".NoSuchUnit", SERVICE ".NoUnitForPID");
    if (result < 0)
        error_set(error, missing ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE, "systemd cannot %s %s: %s", verb,
                  name, text_or(problem->message, strerror(-result)));
    sd_bus_error_free(problem);
    return result >= 0;
}

bool systemd_list(Systemd *systemd, const char *pattern, Unit **units, size_t *count, Error *error) {
    if (!connect_bus(systemd, error))
        return false;
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    AUTO(sd_bus_message_unrefp) sd_bus_message *reply = NULL;
    int result = sd_bus_call_method(systemd->bus, MANAGER, "ListUnitsByPatterns", &problem, &reply, "asas", 0,
                                    1, pattern);
    if (result >= 0)
        result = sd_bus_message_enter_container(reply, 'a', "(ssssssouso)");
    while (result > 0) {
        const char *name = NULL, *load = NULL, *active = NULL, *path = NULL, *job = NULL;
        result = sd_bus_message_read(reply, "(ssssssouso)", &name, NULL, &load, &active, NULL, NULL, &path,
                                     NULL, &job, NULL);
        bool down = text_equal(active, "inactive") || text_equal(active, "failed");
        if (result <= 0 || (down && !text_equal(load, "loaded")))
            continue;
        Unit *unit = APPEND(*units, *count);
        SET_TEXT(unit->name, "%s", name);
        SET_TEXT(unit->path, "%s", path);
        unit->stopped = down && !text_ends(job, "start");
        unit->stopping = text_equal(active, "deactivating");
    }
    return checked(result, &problem, "list", pattern, error);
}

bool systemd_unit_of(Systemd *systemd, pid_t pid, Unit *unit, Error *error) {
    if (!connect_bus(systemd, error))
        return false;
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    AUTO(sd_bus_message_unrefp) sd_bus_message *reply = NULL;
    AUTO_FREE char *name = NULL;
    const char *path = NULL;
    int result = sd_bus_call_method(systemd->bus, MANAGER, "GetUnitByPID", &problem, &reply, "u", pid);
    if (result >= 0)
        result = sd_bus_message_read(reply, "o", &path);
    if (result >= 0)
        result =
            sd_bus_get_property_string(systemd->bus, SERVICE, path, SERVICE ".Unit", "Id", &problem, &name);
    *unit = (Unit){0};
    SET_TEXT(unit->name, "%s", text_or(name, ""));
    SET_TEXT(unit->path, "%s", text_or(path, ""));
    return checked(result, &problem, "name the unit of", "a process", error);
}

static int read_command(sd_bus_message *reply, List *command) {
    int result = sd_bus_message_enter_container(reply, 'v', "a(sasbttttuii)");
    if (result >= 0)
        result = sd_bus_message_enter_container(reply, 'a', "(sasbttttuii)");
    while (result >= 0 && (result = sd_bus_message_enter_container(reply, 'r', "sasbttttuii")) > 0) {
        const char *word = NULL;
        if (sd_bus_message_skip(reply, "s") < 0 || sd_bus_message_enter_container(reply, 'a', "s") < 0)
            return -EBADMSG;
        while (sd_bus_message_read(reply, "s", &word) > 0)
            list_add(command, word);
        if (sd_bus_message_exit_container(reply) < 0 || sd_bus_message_skip(reply, "bttttuii") < 0)
            return -EBADMSG;
        result = sd_bus_message_exit_container(reply);
    }
    for (int open = 2; result >= 0 && open; open--)
        result = sd_bus_message_exit_container(reply);
    return result;
}

static int read_property(sd_bus_message *reply, ServiceFacts *service) {
    const struct {
        const char *name;
        char **value;
    } texts[] = {
        {"FragmentPath", &service->file},       {"UnitFileState", &service->file_state},
        {"WorkingDirectory", &service->folder}, {"Type", &service->type},
        {"Restart", &service->restart},         {"ActiveState", &service->state},
        {"Result", &service->result},
    };
    const char *name = NULL, *text = NULL;
    int result = sd_bus_message_read(reply, "s", &name), flag = 0;
    if (result < 0)
        return result;
    for (size_t i = 0; i < COUNT(texts); i++) {
        if (!text_equal(name, texts[i].name) || *texts[i].value)
            continue;
        result = sd_bus_message_read(reply, "v", "s", &text);
        *texts[i].value = xstrdup(text);
        return result;
    }
    if (text_equal(name, "ExecStart"))
        return read_command(reply, &service->command);
    if (text_equal(name, "MainPID"))
        return sd_bus_message_read(reply, "v", "u", &service->main_pid);
    if (text_equal(name, "ActiveExitTimestampMonotonic"))
        return sd_bus_message_read(reply, "v", "t", &service->left_active_at);
    if (text_equal(name, "ExecMainExitTimestampMonotonic"))
        return sd_bus_message_read(reply, "v", "t", &service->main_ended_at);
    if (!text_equal(name, "Transient"))
        return sd_bus_message_skip(reply, "v");
    result = sd_bus_message_read(reply, "v", "b", &flag);
    service->transient = flag;
    return result;
}

/* In one call, so that the properties are of one moment. */
bool systemd_describe(Systemd *systemd, const Unit *unit, ServiceFacts *service, Error *error) {
    if (!connect_bus(systemd, error))
        return false;
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    AUTO(sd_bus_message_unrefp) sd_bus_message *reply = NULL;
    int result = sd_bus_call_method(systemd->bus, SERVICE, unit->path, "org.freedesktop.DBus.Properties",
                                    "GetAll", &problem, &reply, "s", "");
    if (result >= 0)
        result = sd_bus_message_enter_container(reply, 'a', "{sv}");
    while (result >= 0 && (result = sd_bus_message_enter_container(reply, 'e', "sv")) > 0)
        if ((result = read_property(reply, service)) >= 0)
            result = sd_bus_message_exit_container(reply);
    return checked(result, &problem, "describe", unit->name, error);
}

void service_facts_clear(ServiceFacts *service) {
    char *texts[] = {service->file,    service->file_state, service->folder, service->type,
                     service->restart, service->state,      service->result};
    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    list_clear(&service->command);
    *service = (ServiceFacts){0};
}

char *systemd_service_property(Systemd *systemd, const Unit *unit, const char *name, Error *error) {
    if (!connect_bus(systemd, error))
        return NULL;
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    char *value = NULL;
    int result = sd_bus_get_property_string(systemd->bus, SERVICE, unit->path, SERVICE ".Service", name,
                                            &problem, &value);
    return checked(result, &problem, "describe", unit->name, error) ? value : NULL;
}

bool systemd_service_number(Systemd *systemd, const Unit *unit, const char *name, char type, uint64_t *number,
                            Error *error) {
    if (!connect_bus(systemd, error))
        return false;
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    uint32_t narrow = 0;
    int result = sd_bus_get_property_trivial(systemd->bus, SERVICE, unit->path, SERVICE ".Service", name,
                                             &problem, type, type == 't' ? (void *)number : &narrow);
    if (type != 't')
        *number = narrow;
    return checked(result, &problem, "describe", unit->name, error);
}

static bool queue_job(Systemd *systemd, const char *method, const char *verb, const char *unit,
                      Error *error) {
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    return connect_bus(systemd, error) &&
           checked(sd_bus_call_method(systemd->bus, MANAGER, method, &problem, NULL, "ss", unit, "replace"),
                   &problem, verb, unit, error);
}

bool systemd_start(Systemd *systemd, const char *unit, Error *error) {
    return queue_job(systemd, "StartUnit", "start", unit, error);
}

bool systemd_stop(Systemd *systemd, const char *unit, Error *error) {
    return queue_job(systemd, "StopUnit", "stop", unit, error);
}

bool systemd_start_transient(Systemd *systemd, const TransientUnit *unit, Error *error) {
    if (!connect_bus(systemd, error))
        return false;
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    /* KillMode and OOMPolicy: if anything else in the unit dies, systemd must leave Terraform alone.
     * After: at shutdown the unit then stops while the network is still up. */
    // clang-format off
    int result = sd_bus_call_method(systemd->bus, MANAGER, "StartTransientUnit", &problem, NULL,
        "ssa(sv)a(sa(sv))", unit->name, "fail", 10,
        "Description", "s", unit->description,
        "ExecStart", "a(sasb)", 1, unit->program, 1, unit->program, 0,
        "StandardInputFileDescriptor", "h", unit->input,
        "StandardOutputFileDescriptor", "h", unit->output,
        "StandardError", "s", "journal",
        "KillMode", "s", "process",
        "OOMPolicy", "s", "continue",
        "CollectMode", "s", "inactive-or-failed",
        "TimeoutStopUSec", "t", (uint64_t)RUN_STOP_TIMEOUT_US,
        "After", "as", 2, "network.target", "systemd-resolved.service",
        0);
    // clang-format on
    return checked(result, &problem, "start", unit->name, error);
}

bool systemd_reload(Systemd *systemd, Error *error) {
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    return connect_bus(systemd, error) &&
           checked(sd_bus_call_method(systemd->bus, MANAGER, "Reload", &problem, NULL, ""), &problem,
                   "reload", "its units", error);
}

int systemd_inhibit(Systemd *systemd, const char *why, Error *error) {
    if (!connect_bus(systemd, error))
        return -1;
    sd_bus_error problem = SD_BUS_ERROR_NULL;
    AUTO(sd_bus_message_unrefp) sd_bus_message *reply = NULL;
    int fd = -1,
        result = sd_bus_call_method(systemd->bus, "org.freedesktop.login1", "/org/freedesktop/login1",
                                    "org.freedesktop.login1.Manager", "Inhibit", &problem, &reply, "ssss",
                                    "shutdown:sleep", "Launchpad", why, "block");
    if (result >= 0)
        result = sd_bus_message_read(reply, "h", &fd);
    if (result >= 0 && (fd = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0)
        result = -errno;
    return checked(result, &problem, "hold off", "a shutdown", error) ? fd : -1;
}

void systemd_close(Systemd *systemd) {
    systemd->bus = sd_bus_close_unref(systemd->bus);
}
