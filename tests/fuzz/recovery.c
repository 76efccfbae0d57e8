/* What lies beside a state: its ledger, its journals and its lock. */
#include "tests/fuzz/fuzz.h"

#include "providers/azure/blob.h"
#include "recovery/losses.h"
#include "recovery/proof.h"
#include "terraform/state_file.h"

static Liveness lives(const Claim *claim) {
    return HOLDER_ALIVE;
}

static bool no_other_engine(const char *state, Millis began) {
    return false;
}

/* Here every process is alive, so a claim of this boot on the lock rules out any proof of death. */
static void judge(json_t *ledger, const StateLock *lock) {
    AUTO(liveness_check_clear)
    LivenessCheck liveness = {json_pack("{ss ss ss ss ss}", "boot_id", "b", "pid_space", "p", "fleet", "f",
                                        "instance", "0", "install_id", "i"),
                              lives, no_other_engine};
    Proof proof = lock_judge(&liveness, ledger, lock);
    REQUIRE(is_defused(proof.evidence));
    for (Claim claim = {0}; claim_next(state_lock_is_launchpads(lock->id) ? NULL : ledger, &claim);)
        if (text_equal(claim.lock_id, lock->id) && text_equal(json_text(claim.machine, "boot_id"), "b") &&
            text_equal(json_text(claim.machine, "pid_space"), "p"))
            REQUIRE(proof.is != HOLDER_DEAD);
}

void fuzz_ledger(const Buf *input) {
    AUTO_BUF Buf stored = {0};
    buf_add(&stored, input->data, input->length);
    State state = {.ledger_store = store_of(&stored)};
    Error error;
    if (!ledger_load(&state, &error)) {
        REQUIRE(error.kind == ERROR_REFUSED);
        return;
    }
    StateLock successor = state_lock_successor("l");
    judge(state.ledger, &(StateLock){true, "azurerm:a/c/k", "l", "u@h", .created = NOW});
    judge(state.ledger, &(StateLock){true, "azurerm:a/c/k", .is_lease = true});
    judge(state.ledger, &successor);
    json_t *patch = json_object();
    json_put_time(patch_entry(patch, "plans", "hash"), "at", NOW);
    patch_remove(patch, "claims", "run");
    REQUIRE(ledger_merge(&state, patch, &error) && ledger_load(&state, &error));
    REQUIRE(!ledger_entry(&state, "claims", "run"));
    json_decref(state.ledger);
}

/* A claim, a state, and then the journal. */
void fuzz_journal(const Buf *input) {
    AUTO_BUF Buf first = line_of(input, 0);
    AUTO_BUF Buf second = line_of(input, 1);
    size_t skipped = MIN(first.length + second.length + 2, input->length);
    AUTO(journal_clear) Journal journal = {0};
    AUTO(state_file_clear) StateFile file = {0};
    Error error;
    if (!journal_add_segment(&journal, "run", &(Buf){input->data + skipped, input->length - skipped}, "it",
                             &error) ||
        !state_file_parse(&second, "it", &file, &error))
        return;
    AUTO_JSON json_t *stored = json_parse(&first, "it", &error);
    Claim claim = claim_read("run", stored);
    claim.id = "run";
    AUTO_JSON json_t *index = state_file_index(&file);
    AUTO_JSON json_t *findings = json_array();
    AUTO_LIST List notes = {0};
    losses_find(&(DeadRun){&claim, &journal, index}, findings, findings, &notes);
    JSON_EACH (finding, findings) {
        const char *block = json_text(finding, "import_block");
        size_t lines = 0;
        for (const char *c = text_or(block, ""); *c; c++)
            lines += *c == '\n';
        REQUIRE(is_defused(json_text(finding, "reason")) && (!block || lines == 4));
    }
}

void fuzz_lock(const Buf *input) {
    StateLock lock = {0}, again = {0}, from_blob = {0};
    state_lock_parse(input->data, &lock);
    blob_lock_parse(input->data, &from_blob);
    REQUIRE(is_defused(lock.id) && is_defused(lock.who) && is_defused(from_blob.who));
    AUTO_FREE char *info = state_lock_info(&lock);
    state_lock_parse(info, &again);
    REQUIRE(text_equal(lock.id, again.id) && text_equal(lock.who, again.who) &&
            lock.created == again.created);
    StateLock next = state_lock_successor(lock.id);
    REQUIRE(state_lock_is_takeover(next.id) && text_equal(state_lock_successor(next.id).id, next.id));
}
