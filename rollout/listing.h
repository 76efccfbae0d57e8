/* A large fleet in batches has too many turns for each to list it. So whoever finds the stored listing old
 * renews it, and the others read that. */
#pragma once

#include "rollout/presence.h"
#include "rollout/record.h"

#define LISTING_FORMAT 1
#define LISTING_KEY "listing.json"

typedef struct {
    Millis at;    /* when the cloud was asked */
    bool own;     /* just now, by the caller */
    List in_turn; /* the instances that had a turn meanwhile, or had passed one on */
    List passing; /* those that the cloud was changing, and was not in the listing before */
    char obstacle[300], remedy[700]; /* which the view points to */
} Listing;

/* Gives none from before the record's last request, its unlisted heir or its spare's last move. With `own`,
 * it gives only a new one. ERROR_UNAVAILABLE while it must wait for a peer's. */
MUST_USE bool listing_take(FleetServices *services, const Record *record, bool own, Census *census,
                           Listing *listing, Error *error);
/* Adds the holders, and those that they succeed. */
void listing_add_turns(const Record *record, List *ids);
void listing_clear(Listing *listing);

/* listing_format.c */
json_t *listing_to_json(const Record *record, const Census *census, const Listing *listing, Millis now);
/* False if the document is damaged, or holds no listing. */
bool listing_from_json(const json_t *document, Census *census, Listing *listing);
