/* What the guard's rules for each cloud have in common. */
#pragma once

#include "terraform/guard/guard.h"

typedef struct {
    const json_t *plan;
    const char *fleet;
    int64_t busy;
    const List *allowed;
    Verdict *verdict;
    /* In a container. Whatever it lacks is not known, and then any resource of that kind may be ours.
     *   kubernetes     namespaces (the pod's first), labels, account, roots, node {labels, provider_id}
     *   cloudfoundry   the GUIDs of apps, places, services and proxies; proxy_host */
    const json_t *dependencies;
} Check;

/* The fleet's size in a change of its resource. */
typedef struct {
    int64_t before, after;
    bool unknown;
    const char *attribute, *resource;
} Sizes;

typedef struct {
    void (*check)(const Check *check);
    /* False unless `change` is the fleet's own resource. */
    bool (*sizes)(const Check *check, const json_t *change, Sizes *sizes);
    /* Whether `change` leaves an autoscaler of the cloud's on the fleet. */
    bool (*autoscales)(const Check *check, const json_t *change);
} CloudRules;

extern const CloudRules azure_rules, aws_rules;

/* Takes `problem` and `remedy`. */
void add_finding(const Check *check, const json_t *change, const char *rule, char *problem, char *remedy);
/* Takes `remedy`, which may be NULL for the usual one. */
void refuse_removal(const Check *check, const json_t *change, const char *what, char *remedy);
void check_size(const Check *check, const json_t *change, const Sizes *sizes);
int64_t size_from(const json_t *number);

/* Each judges one change of a managed resource. */
void check_nodes(const Check *check, const json_t *change);
void check_kubernetes(const Check *check, const json_t *change);
void check_foundry(const Check *check, const json_t *change);
/* "deletes", "replaces", or NULL if the resource stays. */
const char *removal_verb(const json_t *change);
