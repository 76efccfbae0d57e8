/* Imports the lost resources that come back whole. Every write goes through the engine, which takes the lock,
 * refuses a state that has moved on, and encrypts. No step changes any infrastructure. */
#include "recovery/recovery.h"

#include "base/encoding.h"

#include <unistd.h>

static void preview_clear(Preview *preview) {
    close_descriptor(&preview->plan);
}

bool recovery_may_adopt(const Recovery *recovery) {
    JSON_EACH (finding, recovery->findings)
        if (finding_is_automatic(finding))
            return recovery->engine != NULL;
    return recovery->engine &&
           (json_flag(recovery->state.ledger, "parked") || repeats_were_refused(recovery));
}

static bool stamp_claim(Recovery *recovery, const char *id, bool present, Error *error) {
    json_t *patch = json_object();
    Claim claim = claim_new(&recovery->liveness, "recover", getuid(), process_id(getpid()), wall_now());
    claim.id = id;
    if (present)
        claim_patch(patch, &claim);
    else
        patch_remove(patch, "claims", id);
    return ledger_merge(&recovery->state, patch, error);
}

/* The claim lets the next recovery free the engine's lock, should both be killed. */
static bool write_through_engine(Recovery *recovery, const List *words, Error *error) {
    AUTO_FREE char *random = random_hex(4);
    AUTO_FREE char *id = xasprintf("recover-%s", random);
    bool lends = recovery_is_kept(recovery);
    if (!recovery_begin(recovery, error) || !stamp_claim(recovery, id, true, error) ||
        !kept_lock_lend(recovery, error))
        return false;
    recovery->read = false;
    bool ok = engine_call(recovery->engine, words, NULL, error);
    recovery->changed |= ok;
    Error second;
    return (!lends || kept_lock_take_back(recovery, ok ? error : &second)) && ok &&
           stamp_claim(recovery, id, false, error);
}

/* Takes `text`. */
static bool push_edit(Recovery *recovery, char *text, Error *error) {
    AUTO_FREE char *edited = text;
    if (!edited)
        return FAIL(error, ERROR_REFUSED, "the output of 'terraform state pull' cannot be read");
    char path[64];
    AUTO_CLOSE int file = engine_file(edited, path);
    AUTO_LIST List words = {0};
    list_extend(&words, (char *[]){"state", "push", NULL});
    engine_add_decryption(recovery->engine, &words);
    list_add(&words, path);
    return file >= 0 ? write_through_engine(recovery, &words, error)
                     : FAIL_ERRNO(error, "cannot hand the state to Terraform");
}

static bool back_up(Recovery *recovery, Error *error) {
    return recovery_begin(recovery, error) && recovery_read_state(recovery, error) &&
           recovery_back_up(recovery, error);
}

static bool make_room(Recovery *recovery, Error *error) {
    AUTO_LIST List forget = {0};
    AUTO_LIST List park = {0};
    JSON_EACH (finding, recovery->findings)
        if (finding_is_automatic(finding) && json_at(finding, "room"))
            list_add(text_equal(json_text(finding, "room"), "forget") ? &forget : &park,
                     json_text(finding, "target"));
    if (!forget.count && !park.count)
        return true;
    AUTO_BUF Buf plain = {0};
    AUTO(state_file_clear) StateFile pulled = {0};
    if (!back_up(recovery, error) || !engine_pull(recovery->engine, &plain, error) ||
        !state_file_parse(&plain, "the output of 'terraform state pull'", &pulled, error))
        return false;
    if (pulled.serial != recovery->file.serial)
        return FAIL(error, ERROR_UNAVAILABLE,
                    "the state changed while it was being looked at. Run this again");
    if ((park.count && !ledger_merge(&recovery->state, json_pack("{sb}", "parked", true), error)) ||
        !push_edit(recovery, state_make_room(&plain, &forget, &park), error))
        return false;
    for (size_t i = 0; i < forget.count; i++)
        list_addf(&recovery->done,
                  "removed the old %s from the state, since the run had destroyed or moved it",
                  forget.items[i]);
    return recovery_weigh(recovery, error);
}

static void remember_rejection(const json_t *finding, json_t *patch) {
    AUTO_JSON json_t *rejected = json_object();
    json_t *entry = json_child(rejected, json_text(finding, "address"));
    json_put_text(entry, "kind", json_text(finding, "kind"));
    json_put_text(entry, "reason", json_text(finding, "reason"));
    claim_patch(patch, &(Claim){json_text(finding, "run"), .rejected = rejected});
}

static bool unpark(Recovery *recovery, Error *error) {
    AUTO_BUF Buf plain = {0};
    AUTO(state_file_clear) StateFile pulled = {0};
    if (!json_flag(recovery->state.ledger, "parked"))
        return true;
    if (!engine_pull(recovery->engine, &plain, error) ||
        !state_file_parse(&plain, "the output of 'terraform state pull'", &pulled, error))
        return false;
    AUTO_JSON json_t *index = state_file_index(&pulled);
    AUTO_JSON json_t *patch = json_object();
    /* Remembered, or every later recovery would set the old object aside again to learn the same. */
    for (size_t i = 0; json_flag(index, "parked") && i < json_array_size(recovery->findings); i++) {
        const json_t *finding = json_array_get(recovery->findings, i);
        if (json_flag(finding, "candidate") && !finding_is(finding, "lost"))
            remember_rejection(finding, patch);
    }
    return ledger_merge(&recovery->state, TAKE(patch), error) &&
           (!json_flag(index, "parked") ||
            (back_up(recovery, error) && push_edit(recovery, state_unpark(&plain), error))) &&
           ledger_merge(&recovery->state, json_pack("{sn}", "parked"), error);
}

static void note_adopted(Recovery *recovery, json_t *finding) {
    json_put_flag(finding, "adopted", true);
    list_add(&recovery->adopted, json_text(finding, "target"));
    list_addf(&recovery->done, "imported %s%s", json_text(finding, "target"),
              json_flag(finding, "replaced") ? ", which the next apply replaces"
              : json_flag(finding, "clean")  ? ""
                                             : ", which the next apply updates in place");
}

/* Slow, but it applies nothing, whatever else a plan would do. */
static bool import_each(Recovery *recovery, json_t *candidates, bool clean_too, Error *error) {
    for (size_t i = 0; i < json_array_size(candidates);) {
        json_t *finding = json_array_get(candidates, i);
        if (json_flag(finding, "clean") && !clean_too) {
            i++;
            continue;
        }
        AUTO_LIST List words = {0};
        list_extend(&words, (char *[]){"import", "-no-color", "-input=false", NULL});
        list_extend(&words, recovery->engine->variables.items);
        list_add(&words, json_text(finding, "target"));
        list_add(&words, json_text(finding, "id"));
        /* The preview has imported it once, so this is no refusal of the resource. */
        if (!write_through_engine(recovery, &words, error))
            return FAIL(error, error->kind, "cannot import %s just now: %s. Run this again",
                        json_text(finding, "target"), error->text);
        note_adopted(recovery, finding);
        json_array_remove(candidates, i);
    }
    return true;
}

static bool adopt_batch(Recovery *recovery, json_t *candidates, Error *error) {
    AUTO(preview_clear) Preview preview = {.plan = -1};
    JSON_EACH (candidate, candidates)
        json_put_flag(candidate, "candidate", true);
    if (!preview_imports(recovery, candidates, &preview, error))
        return false;
    if (!json_array_size(candidates))
        return true;
    if (!back_up(recovery, error) || (!preview.pure && !import_each(recovery, candidates, false, error)) ||
        (!preview.pure && json_array_size(candidates) > 2 &&
         !preview_imports(recovery, candidates, &preview, error)))
        return false;
    if (!preview.pure)
        return import_each(recovery, candidates, true, error);
    AUTO_LIST List words = {0};
    list_extend(&words, (char *[]){"apply", "-no-color", "-input=false", NULL});
    engine_add_decryption(recovery->engine, &words);
    list_addf(&words, "/proc/%d/fd/%d", getpid(), preview.plan);
    if (!write_through_engine(recovery, &words, error))
        return false;
    JSON_EACH (each, candidates)
        note_adopted(recovery, each);
    return true;
}

/* As Terraform does itself when a provisioner fails. */
static bool taint_unprovisioned(Recovery *recovery, Error *error) {
    JSON_EACH (finding, recovery->findings) {
        if (!finding_is(finding, "unprovisioned"))
            continue;
        AUTO_LIST List words = {0};
        list_extend(&words, (char *[]){"taint", "-no-color", NULL});
        engine_add_decryption(recovery->engine, &words);
        list_add(&words, json_text(finding, "target"));
        if (!back_up(recovery, error) || !write_through_engine(recovery, &words, error))
            return false;
        json_put_flag(finding, "adopted", true);
        list_addf(&recovery->done, "tainted %s, since its provisioner was cut off",
                  json_text(finding, "target"));
    }
    return true;
}

static void drop_adopted(Recovery *recovery) {
    json_t *left = json_array();
    JSON_EACH (finding, recovery->findings)
        if (!json_flag(finding, "adopted") &&
            !(finding_is(finding, "exists") && list_has(&recovery->adopted, json_text(finding, "target"))))
            json_array_append(left, finding);
    json_decref(recovery->findings);
    recovery->findings = left;
}

static bool is_in_use(const Recovery *recovery) {
    return recovery->lock.held && !recovery_is_kept(recovery);
}

bool recovery_adopt(Recovery *recovery, Error *error) {
    if (!is_in_use(recovery) && recovery_may_adopt(recovery) && !recovery_take_turn(recovery, error))
        return false;
    if (is_in_use(recovery))
        return true;
    if (!recovery_may_adopt(recovery))
        return !recovery_is_kept(recovery) || recovery_conclude(recovery, error);
    bool ok =
        repeats_trace(recovery, error) && make_room(recovery, error) && taint_unprovisioned(recovery, error);
    while (ok) {
        AUTO_JSON json_t *candidates = preview_batch(recovery);
        if (!json_array_size(candidates))
            break;
        ok = adopt_batch(recovery, candidates, error);
    }
    Error second;
    ok = unpark(recovery, ok ? error : &second) && ok;
    drop_adopted(recovery);
    return ok && recovery_conclude(recovery, error);
}
