#include "rollout/presence.h"
#include "rollout/warden.h"

static bool look_for_end(Lookout *lookout, const json_t *machine, Proof *proof) {
    Site *site = lookout->site;
    const char *id = json_text(machine, "instance"), *boot = json_text(machine, "boot_id");
    if (!text_equal_nocase(json_text(machine, "fleet"), site->identity.fleet) || !text_is_word(id, "-_") ||
        !text_is_word(boot, "-") || strlen(boot) < 32)
        return false;
    Instance named = {0};
    Presence presence = {0};
    Error ignored;
    SET_TEXT(named.id, "%s", id);
    /* Another boot id alone shows nothing: the presence may be the older of the two. */
    if (presence_load(site, &named, &presence, &ignored) && strstr(presence.ended_boots, boot)) {
        SET_TEXT(proof->evidence, "instance %s has %s since", id,
                 text_equal(presence.install_id, json_text(machine, "install_id")) ? "restarted"
                                                                                   : "been reimaged");
        return true;
    }
    AUTO(fleet_view_clear) FleetView view = {0};
    if (!lookout->may_list || !site->fleet->view(site->fleet, &view, &ignored))
        return false;
    lookout->size = view.count;
    const Instance *instance = fleet_view_find(&view, id);
    /* A list that is read in pages can skip an instance. */
    bool gone = !instance && !site->fleet->instance(site->fleet, id, &named, &ignored) &&
                ignored.kind == ERROR_NOT_FOUND;
    if (gone || (instance && instance->stopped))
        SET_TEXT(proof->evidence, "the cloud says that instance %s %s", id,
                 gone ? "no longer exists" : "is stopped");
    return gone || (instance && instance->stopped);
}

bool fleet_boot_ended(Site *site, const json_t *machine, Proof *proof) {
    return look_for_end(&(Lookout){site, true}, machine, proof);
}

static bool boot_ended(Witness *witness, const json_t *machine, Proof *proof) {
    return fleet_boot_ended(witness->context, machine, proof);
}

Witness fleet_witness(Site *site) {
    Witness witness = witness_here();
    witness.boot_ended = boot_ended;
    witness.context = site;
    return witness;
}

static bool boot_seen_to_end(Witness *witness, const json_t *machine, Proof *proof) {
    return look_for_end(witness->context, machine, proof);
}

Witness lookout_witness(Lookout *lookout) {
    Witness witness = witness_here();
    witness.boot_ended = boot_seen_to_end;
    witness.context = lookout;
    return witness;
}
