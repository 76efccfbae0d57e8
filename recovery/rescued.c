/* Whether a rescued state may be pushed. A higher serial does not show that it follows the stored state: that
 * takes a "base", the stored state's hash at the time, or a lock that has been held ever since. In a checkout
 * it is enough that it holds all that the stored state does. */
#include "recovery/recovery.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/paths.h"
#include "recovery/rescue.h"

#define BASE_WITHIN (10 * SECOND)

/* The fields that the ledger keeps. It is untrusted, so a path is never among them. */
static const char *const in_ledger[] = {"at", "who", "base", "lock_id", "account"};

static Digest hash_of(const Buf *body) {
    return sha256(body->data, body->length);
}

char *rescue_base(State *state, const json_t *rescue) {
    AUTO(stored_clear) Stored stored = {0};
    Error ignored;
    bool read = state->backend->can->read(state->backend, state->key, &stored, &ignored);
    return read && wall_now() - json_time(rescue, "at") < BASE_WITHIN ? xstrdup(hash_of(&stored.body).hex)
                                                                      : NULL;
}

static char *backup_key(const json_t *rescue) {
    return xasprintf("rescued/%s.tfstate", json_text(rescue, "id"));
}

bool rescue_body(Recovery *recovery, const json_t *rescue, Buf *body, Error *error) {
    AUTO_FREE char *key = backup_key(rescue);
    Stored stored = {0};
    Store *backup_store = recovery->state.backup_store;
    bool ok = json_at(rescue, "path") ? rescue_read(rescue, &stored.body, error)
                                      : backup_store->get(backup_store, key, &stored, error);
    *body = stored.body;
    if (!ok && error->kind == ERROR_NOT_FOUND && json_flag(rescue, "spooled"))
        return FAIL(error, ERROR_CONFLICT, "another recovery has just moved a rescued state. Run this again");
    if (ok && !text_after(hash_of(body).hex, json_text(rescue, "id")))
        return FAIL(error, ERROR_REFUSED,
                    body->length ? "its copy has changed" : "its only copy is on the machine that made it");
    return ok;
}

static bool lock_vouches(const Recovery *recovery, const json_t *rescue) {
    const StateLock *lock = &recovery->lock;
    return recovery_may_take(recovery) && *lock->id &&
           (text_equal(lock->id, json_text(rescue, "lock_id")) ||
            (json_text(rescue, "lock_id") &&
             text_equal(lock->id, state_lock_kept(json_text(rescue, "lock_id")).id)) ||
            (text_equal(lock->who, json_text(rescue, "who")) && lock->created <= json_time(rescue, "at")));
}

/* NULL if it may be pushed. */
static const char *objection(const Recovery *recovery, const json_t *rescue, const StateFile *file,
                             const char *stored_hash) {
    const StateFile *stored = &recovery->file;
    if (file->empty)
        return "it is empty";
    if (!stored->empty && !text_equal(file->lineage, stored->lineage))
        return "it belongs to another state, by its lineage";
    if (!stored->empty && file->encrypted != stored->encrypted)
        return "only one of it and the stored state is encrypted";
    if ((!stored->empty && file->serial <= stored->serial) ||
        (json_at(rescue, "base") && !text_equal(json_text(rescue, "base"), stored_hash)))
        return "the stored state has changed since";
    /* Whatever a later apply added or changed would be missing from it. */
    bool loses_nothing = !recovery->unattended && !stored->empty && state_file_covers(file, stored);
    if (!json_at(rescue, "base") && !lock_vouches(recovery, rescue) && !loses_nothing)
        return "nothing shows that the stored state is unchanged since, and it may hold something newer";
    return NULL;
}

static bool weigh(Recovery *recovery, json_t *rescue, const char *stored_hash, Error *error) {
    const char *id = json_text(rescue, "id");
    AUTO_BUF Buf body = {0};
    AUTO(state_file_clear) StateFile file = {0};
    AUTO_FREE char *key = backup_key(rescue);
    AUTO_FREE char *place = json_at(rescue, "path")
                                ? xstrdup(json_text(rescue, "path"))
                                : xasprintf("%s%s", recovery->state.backup_store->where, key);
    json_put_text(rescue, "verdict", "settled");
    if (ledger_entry(&recovery->state, "pushed", id) || text_after(stored_hash, id))
        return true;
    bool whole = rescue_body(recovery, rescue, &body, error) && state_file_parse(&body, "it", &file, error);
    if (!whole && error->kind != ERROR_REFUSED)
        return false;
    bool same_line = whole && text_equal(file.lineage, recovery->file.lineage);
    /* It is for the state of another user name at this address. */
    if (whole && !same_line && json_text(rescue, "account") && !lock_vouches(recovery, rescue) &&
        !text_equal(json_text(rescue, "account"), recovery->state.backend->account)) {
        json_put_text(rescue, "verdict", "elsewhere");
        return true;
    }
    bool behind = same_line && file.serial <= recovery->file.serial;
    bool only_here = rescue == recovery->errored && !json_flag(rescue, "spooled");
    if (behind && (only_here || state_file_same_resources(&file, &recovery->file)))
        return true;
    const char *problem = whole ? objection(recovery, rescue, &file, stored_hash) : error->text;
    if (only_here && (!whole || file.empty || (!same_line && !recovery->file.empty)))
        return FAIL(error, ERROR_REFUSED,
                    "cannot use %s: %s. Nothing was written. Move it away, and run this again", place,
                    problem);
    /* Otherwise anyone on this machine could put files wherever the coordinator can. */
    bool vouched = !recovery->unattended || same_line || *recovery->state.version ||
                   json_at(recovery->state.ledger, "table");
    json_put_flag(rescue, "vouched", vouched);
    problem = problem || vouched ? problem : "nothing ties it to that state";
    problem = !problem && rescue_to_push(recovery) ? "another rescued state goes first" : problem;
    json_put_text(rescue, "verdict", problem ? "stays" : "push");
    json_put_int(rescue, "serial", file.serial);
    AUTO_BUF Buf file_name = {0};
    words_quote(&file_name, json_at(rescue, "path") ? place : ERRORED_STATE);
    if (problem)
        json_array_append_new(
            recovery->findings,
            finding_new(id, id, "rescued-state",
                        "a state that Terraform could not store for %s is not pushed, because %s. Its copy "
                        "is %s%s. Compare the two with: terraform state pull | diff - %s. If the copy is "
                        "right, free any kept lock and run: terraform state push %s",
                        text_or(json_text(rescue, "who"), "someone"), problem, place,
                        json_at(rescue, "path") ? "" : ", which you can download as " ERRORED_STATE,
                        file_name.data, file_name.data));
    else
        json_put_text(rescue, "base", stored_hash);
    if (!json_at(rescue, "lock_id") && lock_vouches(recovery, rescue))
        json_put_text(rescue, "lock_id", recovery->lock.id);
    return true;
}

static void gather(Recovery *recovery) {
    const State *state = &recovery->state;
    AUTO_JSON json_t *spooled = rescues_spooled();
    const char *id = NULL;
    json_t *rescue = NULL, *listed = json_at(state->ledger, "rescues");
    json_object_foreach (listed, id, rescue) {
        json_t *known = json_child(recovery->rescues, id);
        for (size_t i = 0; i < COUNT(in_ledger); i++)
            json_object_set(known, in_ledger[i], json_at(rescue, in_ledger[i]));
        json_put_text(known, "id", id);
    }
    /* Under isolate_identity a job may have no access to the state, so its own note gets none pushed. */
    bool distrust = recovery->unattended && file_exists(ISOLATED_PATH);
    json_object_foreach (spooled, id, rescue)
        if (distrust)
            json_object_del(rescue, "base");
    json_object_foreach (spooled, id, rescue)
        if (text_equal(json_text(rescue, "state"), state->name) &&
            text_equal(json_text(rescue, "table"), state->backend->table))
            json_object_update_missing(json_child(recovery->rescues, id), rescue);
    id = json_text(recovery->errored, "id");
    /* The working directory also tells whose a spooled state is, if its own note does not. */
    if (id && json_object_get(spooled, id))
        json_object_update_missing(json_child(recovery->rescues, id), json_object_get(spooled, id));
    else if (id && !json_object_get(recovery->rescues, id))
        json_object_set(recovery->rescues, id, recovery->errored);
    else if (id)
        json_object_update_missing(json_object_get(recovery->rescues, id), recovery->errored);
}

bool rescues_weigh(Recovery *recovery, Error *error) {
    recovery->rescues = json_object();
    gather(recovery);
    if (!json_object_size(recovery->rescues))
        return true;
    if (!recovery_read_state(recovery, error))
        return false;
    Digest stored = hash_of(&recovery->stored.body);
    const char *id = NULL;
    json_t *rescue = NULL;
    json_object_foreach (recovery->rescues, id, rescue)
        if (!weigh(recovery, rescue, stored.hex, error))
            return false;
    return true;
}

const json_t *rescue_to_push(const Recovery *recovery) {
    const char *id = NULL;
    json_t *rescue = NULL;
    json_object_foreach (recovery->rescues, id, rescue)
        if (text_equal(json_text(rescue, "verdict"), "push"))
            return rescue;
    return NULL;
}

bool rescue_settle(Recovery *recovery, const json_t *rescue, bool keep, Error *error) {
    State *state = &recovery->state;
    const char *id = json_text(rescue, "id");
    AUTO_FREE char *key = backup_key(rescue);
    bool listed = ledger_entry(state, "rescues", id) != NULL;
    json_t *patch = json_object();
    patch_remove(patch, "rescues", id);
    if (!ledger_entry(state, "pushed", id))
        json_put_time(patch_entry(patch, "pushed", id), "at", wall_now());
    /* Terraform wrote it as its last act, so its run lost nothing. */
    bool pushes = !keep && !ledger_entry(state, "pushed", id);
    for (Claim claim = {0}; pushes && claim_next(state->ledger, &claim);)
        if (text_equal(claim.lock_id, json_text(rescue, "lock_id")))
            claim_patch(patch, &(Claim){claim.id, .orderly = true, .saved = true});
    /* It may be dismissed on one machine while its only copy is on another. */
    if (keep)
        json_put_flag(patch_entry(patch, "pushed", id), "dismissed", true);
    if (!ledger_merge(state, patch, error))
        return false;
    keep |= json_flag(ledger_entry(state, "pushed", id), "dismissed");
    rescue_unspool(rescue, keep);
    Error ignored;
    if (listed && !keep)
        state->backup_store->remove(state->backup_store, key, &ignored);
    return true;
}

bool rescue_save(Recovery *recovery, json_t *rescue, Error *error) {
    State *state = &recovery->state;
    AUTO_FREE char *key = backup_key(rescue);
    AUTO_BUF Buf body = {0};
    bool upload = state->beside && json_at(rescue, "path");
    if (upload && (!rescue_body(recovery, rescue, &body, error) ||
                   !state->backup_store->put(state->backup_store, key, buf_text(&body), NULL, error)))
        return FAIL_WITHIN(error, "cannot copy the rescued state off this disk");
    json_t *patch = json_object(), *entry = patch_entry(patch, "rescues", json_text(rescue, "id"));
    for (size_t i = 0; i < COUNT(in_ledger); i++)
        json_object_set(entry, in_ledger[i], json_at(rescue, in_ledger[i]));
    json_put_flag(entry, "stays", text_equal(json_text(rescue, "verdict"), "stays"));
    if (!ledger_merge(state, patch, error))
        return false;
    if (upload) {
        list_addf(&recovery->done, "saved a rescued state as %s%s", state->backup_store->where, key);
        rescue_unspool(rescue, false);
        json_object_del(rescue, "path");
        json_object_del(rescue, "spooled");
    }
    return true;
}

bool rescues_save(Recovery *recovery, Error *error) {
    const char *id = NULL;
    json_t *rescue = NULL;
    json_object_foreach (recovery->rescues, id, rescue) {
        bool settled = text_equal(json_text(rescue, "verdict"), "settled");
        bool only_here = rescue == recovery->errored;
        if (settled ? !only_here && !rescue_settle(recovery, rescue, false, error)
                    : json_flag(rescue, "vouched") && !(only_here && rescue != rescue_to_push(recovery)) &&
                          !rescue_save(recovery, rescue, error))
            return false;
    }
    return true;
}
