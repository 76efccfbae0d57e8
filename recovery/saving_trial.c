#include "recovery/saving.h"

#include "base/encoding.h"
#include "base/file.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#define RESOURCES 3
#define REQUEST_LIMIT MIB

static const char configuration[] = "terraform {\n"
                                    "  required_version = \"= %.*s\"\n"
                                    "  backend \"http\" { address = \"http://127.0.0.1:%u%s\" }\n"
                                    "}\n"
                                    "resource \"terraform_data\" \"a\" {}\n"
                                    "resource \"terraform_data\" \"b\" { input = terraform_data.a.id }\n"
                                    "resource \"terraform_data\" \"c\" { input = terraform_data.b.id }\n";

/* An http backend that has no state, and counts the writes. */
typedef struct {
    int listener;
    char path[40]; /* random, so that no other user can add to the count */
    size_t saves;
} Backend;

static bool is_whole(const Buf *request) {
    const char *body = text_after(strstr(buf_text(request), "\r\n\r\n"), "\r\n\r\n");
    const char *length = strcasestr(buf_text(request), "\r\nContent-Length:");
    return body && (!length || strlen(body) >= strtoul(strchr(length, ':') + 1, NULL, 10));
}

static void *serve(void *context) {
    Backend *backend = context;
    for (int client; (client = accept4(backend->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(client)) {
        AUTO_BUF Buf request = {0};
        char chunk[4 * KIB];
        setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){5}, sizeof(struct timeval));
        for (ssize_t got; !is_whole(&request) && request.length < REQUEST_LIMIT &&
                          (got = read(client, chunk, sizeof(chunk))) > 0;)
            buf_add(&request, chunk, (size_t)got);
        bool saves = text_after(text_after(request.data, "POST "), backend->path) != NULL;
        backend->saves += saves;
        dprintf(client, "HTTP/1.1 %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
                saves ? "200 OK" : "404 Not Found");
    }
    return NULL;
}

static bool listen_on_loopback(Backend *backend, unsigned *port, Error *error) {
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);
    if (backend->listener < 0 || bind(backend->listener, (struct sockaddr *)&address, size) < 0 ||
        listen(backend->listener, 8) < 0 ||
        getsockname(backend->listener, (struct sockaddr *)&address, &size) < 0)
        return FAIL_ERRNO(error, "cannot listen on loopback");
    *port = ntohs(address.sin_port);
    return true;
}

/* None of the user's settings for Terraform: they name a workspace, keys and a backend's password. */
static bool apply_in(const Engine *engine, const char *folder, Error *error) {
    Engine trial = {engine->path};
    for (size_t i = 0; i < engine->environment.count; i++)
        if (!text_after(engine->environment.items[i], "TF_"))
            list_add(&trial.environment, engine->environment.items[i]);
    list_add(&trial.environment, SAVE_INTERVAL_VARIABLE "=" ALWAYS_DUE);
    list_add(&trial.environment, "TF_CLI_CONFIG_FILE=/dev/null");
    AUTO_FREE char *enter = xasprintf("-chdir=%s", folder);
    bool ok = engine_call(&trial, &(List){(char *[]){enter, "init", "-no-color", NULL}, 3}, NULL, error) &&
              engine_call(&trial, &(List){(char *[]){enter, "apply", "-no-color", "-auto-approve", NULL}, 4},
                          NULL, error);
    list_clear(&trial.environment);
    return ok;
}

static bool count_saves(const Engine *engine, const char *version, const char *folder, size_t *saves,
                        Error *error) {
    AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    AUTO_FREE char *random = random_hex(16);
    Backend backend = {listener};
    SET_TEXT(backend.path, "/%s", random);
    unsigned port = 0;
    pthread_t server;
    if (!listen_on_loopback(&backend, &port, error))
        return false;
    AUTO_FREE char *path = xasprintf("%s/main.tf", folder);
    AUTO_FREE char *text = xasprintf(configuration, (int)strcspn(version, "-+"), version, port, backend.path);
    if (!file_write(path, text, 0600, error))
        return false;
    if (pthread_create(&server, NULL, serve, &backend) != 0)
        return FAIL(error, ERROR_FAILED, "cannot start a thread");
    bool ok = apply_in(engine, folder, error);
    shutdown(listener, SHUT_RDWR);
    pthread_join(server, NULL);
    *saves = backend.saves;
    return ok;
}

bool saving_try(const Engine *engine, const char *version, bool *obeys, Error *error) {
    /* A version manager chooses by the folders above, and required_version holds it to the same engine. */
    AUTO_FREE char *folder =
        xasprintf("%s/launchpad-trial-XXXXXX",
                  access(".terraform", W_OK) == 0 ? ".terraform" : text_or(getenv("TMPDIR"), "/tmp"));
    if (!mkdtemp(folder))
        return FAIL_ERRNO(error, "cannot create %s", folder);
    size_t saves = 0;
    bool ok = count_saves(engine, version, folder, &saves, error);
    AUTO_FREE char *data = xasprintf("%s/.terraform", folder);
    folder_remove(data);
    folder_remove(folder);
    *obeys = ok && saves >= RESOURCES;
    return ok;
}
