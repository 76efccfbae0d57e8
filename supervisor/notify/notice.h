/* Telling people what the fleet's history says. */
#pragma once

#include "base/json.h"
#include "providers/services.h"

#define CHANNEL_COUNT 3

typedef struct {
    const char *fleet;
    const json_t *entry; /* of the history, and so untrusted */
    char event[32], instance[64], detail[1536];
    const char *title; /* NULL for an event that nobody needs to hear of */
    bool needs_person;
    char text[2048]; /* all of it, as one line */
} Notice;

typedef struct {
    const char *name;
    bool (*is_set)(const NotifyConfig *config);
    bool (*wants)(const Notice *notice);
    /* ERROR_REFUSED if this notice will never be taken, though the next may be. */
    bool (*send)(FleetServices *services, const Notice *notice, Error *error);
    /* Whether its files are in order. It sends nothing. */
    bool (*check)(const NotifyConfig *config, Error *error);
    int64_t tries; /* for each notice; 0 for no limit */
} Channel;

extern const Channel channels[CHANNEL_COUNT];

Notice notice_from(const char *fleet, const json_t *entry);

/* outbox.c. Sends what no instance has sent yet, in order. ERROR_CONFLICT while a peer is at it. */
MUST_USE bool outbox_deliver(FleetServices *services, const Channel *channel, Error *error);

/* webhook.c */
MUST_USE bool webhook_send(FleetServices *services, const Notice *notice, Error *error);
MUST_USE bool webhook_check(const NotifyConfig *config, Error *error);

/* commit_status.c */
MUST_USE bool commit_status_send(FleetServices *services, const Notice *notice, Error *error);
MUST_USE bool commit_status_check(const NotifyConfig *config, Error *error);
