/* A session with a Kubernetes API server. */
#pragma once

#include "base/http.h"
#include "providers/store.h"

#define ACCOUNT_FOLDER "/var/run/secrets/kubernetes.io/serviceaccount"

typedef struct {
    char *server;
    char *roots, *certificate, *key; /* PEM, or NULL */
    char *token, *token_file;        /* the file is read for each request, since the kubelet renews it */
    bool insecure, direct;
    NetworkConfig network;
    Http *http;
} Kube;

/* With the pod's service account. */
MUST_USE bool kube_in_cluster(Kube *kube, const List *environment, Error *error);
/* connect.c. As the settings of Terraform's kubernetes backend say. */
MUST_USE bool kube_from_backend(Kube *kube, const json_t *config, const List *environment, Error *error);
void kube_clear(Kube *kube);

/* The reply, or NULL. A PATCH is a merge patch. ERROR_NOT_FOUND only on the API's own word. */
json_t *kube_call(Kube *kube, const char *method, const char *path, const json_t *body, Error *error);
/* For when the reply does not matter. Takes `body`. */
MUST_USE bool kube_do(Kube *kube, const char *method, const char *path, json_t *body, Error *error);
/* An object that is missing is no error. */
MUST_USE bool kube_delete(Kube *kube, const char *path, Error *error);
/* What can stand in a path as the name of an object. */
bool kube_is_name(const char *name);

/* secrets.c */
char *secret_path(const char *space, const char *name);
/* Adds the bytes of one item of its data. */
MUST_USE bool secret_data(const json_t *secret, const char *item, Buf *out);
/* `version` is as Store takes it. Takes `metadata`, which has the name. */
MUST_USE bool secret_write(Kube *kube, const char *space, json_t *metadata, const char *item,
                           const Buf *bytes, const char *version, Error *error);
/* Keeps each document in Secrets of that namespace. */
Store *secret_store_new(Kube *kube, const char *space, const char *folder);
