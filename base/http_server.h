/* A small HTTP server: one request a connection, and it never waits for a client. */
#pragma once

#include "base/error.h"

#include <netinet/in.h>

#define HTTP_SERVER_CLIENTS 32

typedef struct {
    const char *method, *path; /* a route for GET answers HEAD too */
    const char *type;
    /* Returns the status, such as "200 OK". */
    const char *(*answer)(void *context, Buf *body);
} HttpRoute;

typedef struct {
    const HttpRoute *routes; /* ends with a zeroed one */
    void *context;
    const char *hint; /* the body of a 404 */
    int listener;
    int events; /* turns readable when http_server_serve has work */
    struct {
        int fd; /* 0 for a free place */
        Buf input;
    } clients[HTTP_SERVER_CLIENTS];
    size_t next;
} HttpServer;

/* Sets errno on failure. Fills in the port if it is 0. */
MUST_USE bool http_server_listen(HttpServer *server, struct sockaddr_in *address);
/* Handles what is ready, waiting up to `timeout` milliseconds for that. */
void http_server_serve(HttpServer *server, int timeout);
/* The whole reply to what a client has sent so far, or NULL if more must come first. */
char *http_server_reply(const HttpServer *server, const Buf *input);
void http_server_close(HttpServer *server);
