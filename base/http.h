/* One HTTP exchange at a time. This layer never retries, and follows no redirect unless asked. */
#pragma once

#include "base/clock.h"
#include "base/config.h"

/* Each is PEM, or NULL. */
typedef struct {
    const char *roots, *certificate, *key;
    bool insecure;
} HttpTls;

typedef struct {
    const char *method;
    const char *url;
    const List *headers; /* "Name: value" */
    const char *body;
    bool direct; /* never through a proxy */
    bool once;   /* on a new connection: libcurl resends by itself when a reused one dies */
    bool bulk;   /* up to 1 GiB, for as long as it keeps moving */
    bool follow; /* redirects to https. Only for a request with no credentials. */
    const HttpTls *tls;
    Millis timeout;      /* 0 for the usual */
    const char *purpose; /* for the debug log, which leaves the path out. May be NULL. */
} HttpRequest;

typedef struct {
    long status;
    List headers;
    Buf body;
} HttpReply;

typedef struct Http {
    /* True once a reply came, whatever its status. Otherwise ERROR_UNAVAILABLE if the request never left,
     * and ERROR_UNKNOWN if it may have. */
    bool (*send)(struct Http *http, const HttpRequest *request, HttpReply *reply, Error *error);
    void (*destroy)(struct Http *http);
} Http;

/* For one thread. Make the first one before any other thread starts, or call http_setup. */
Http *http_new(const NetworkConfig *network);
void http_setup(void);

const char *header_value(const List *headers, const char *name);
const char *http_header(const HttpReply *reply, const char *name);
/* 0 if the reply has none. */
Millis http_retry_after(const HttpReply *reply);
/* A date as HTTP writes it, or 0. */
Millis http_time_parse(const char *text);
Millis http_date(const HttpReply *reply);
void http_reply_clear(HttpReply *reply);

/* url.c */
bool url_same_origin(const char *a, const char *b);
bool url_is_loopback(const char *url);
/* NULL for what is no URL. */
char *url_host(const char *url);
char *url_port(const char *url);
/* The part after the host, query included. */
const char *url_path(const char *url);
