#include "recovery/saving.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/http_server.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#define RESOURCES 3

static const char configuration[] = "terraform {\n"
                                    "  required_version = \"= %.*s\"\n"
                                    "  backend \"http\" { address = \"http://127.0.0.1:%u%s\" }\n"
                                    "}\n"
                                    "resource \"terraform_data\" \"a\" {}\n"
                                    "resource \"terraform_data\" \"b\" { input = terraform_data.a.id }\n"
                                    "resource \"terraform_data\" \"c\" { input = terraform_data.b.id }\n";

/* An http backend that has no state, and counts the writes. */
typedef struct {
    HttpServer server;
    size_t saves;
    _Atomic bool stopping;
} Backend;

static const char *count_save(void *backend, Buf *body) {
    ((Backend *)backend)->saves++;
    return "200 OK";
}

static void *serve(void *context) {
    for (Backend *backend = context; !backend->stopping;)
        http_server_serve(&backend->server, 10);
    return NULL;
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
    AUTO_FREE char *random = random_hex(16); /* so that no other user can add to the count */
    AUTO_FREE char *route = xasprintf("/%s", random), *path = xasprintf("%s/main.tf", folder);
    Backend backend = {{(HttpRoute[]){{"POST", route, NULL, count_save}, {NULL}}, &backend}};
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (!http_server_listen(&backend.server, &address))
        return FAIL_ERRNO(error, "cannot listen on loopback");
    AUTO_FREE char *text =
        xasprintf(configuration, (int)strcspn(version, "-+"), version, ntohs(address.sin_port), route);
    pthread_t thread;
    bool serves =
        file_write(path, text, 0600, error) && (pthread_create(&thread, NULL, serve, &backend) == 0 ||
                                                FAIL(error, ERROR_FAILED, "cannot start a thread"));
    bool ok = serves && apply_in(engine, folder, error);
    backend.stopping = true;
    if (serves)
        pthread_join(thread, NULL);
    http_server_close(&backend.server);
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
