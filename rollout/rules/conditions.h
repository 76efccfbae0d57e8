/* The conditions of the transition table. Each reads only the facts that its row needs. */
#pragma once

#include "rollout/rules/decide.h"

/* The machine and the request: conditions.c */
Condition host_unreadable, intake_closing, intake_open_now, has_work, lacks_latch, not_latched,
    nothing_requested, up_to_date_and_not_due, paused_or_applying, told_to_stop, hosts_waiter,
    setback_is_recent, over_daily_cap, busy_but_patient, busy_and_others_first, job_came_late,
    drain_timed_out, not_drained, blind_too_long, blind, failing_for_good, failing_too_long,
    failing_with_intake_closed, own_turn_overdue, force_on_offer, is_leaving, is_evicted, evicted_and_open,
    outside_window, describe_work;

/* The fleet and the locks: conditions_fleet.c */
Condition lacks_slot, queue_due_renewal, is_halted, halt_stands, not_manual, peer_down, peer_yet_to_answer,
    still_settling, peer_settling, lock_in_the_way, blocked_too_long, only_pinned_are_left,
    all_supervised_current;
/* As the two conditions, but that turn explains no absence. */
bool fleet_is_unwell(const Observation *seen, const Turn *unexcused, Reason *why);

/* The turns of peers: conditions_peer.c */
Condition peer_turn_not_due, peer_turn_overdue, holder_gone, successor_due_a_look, holder_replaced,
    holder_gone_and_fleet_whole, refill_due_a_look, refill_is_due, may_want_refiller, lacks_refiller,
    needs_refiller;
/* The turn that each of those is about, or NULL. */
Turn *overdue_turn(const Observation *seen), *replaced_turn(const Observation *seen),
    *abandoned_turn(const Observation *seen);

/* Turns beside other turns: conditions_batch.c */
Condition may_join, cannot_join, goes_alone, goes_in_batch, batch_halted, shares_turns, batch_must_narrow,
    batch_has_no_room, busy_and_idle_ones_wait, domain_is_full;

/* Destructive requests and what follows them: conditions_call.c */
Condition drained_with_call_out, operation_runs, is_halted_and_capped, newer_model_over_cap, self_settling,
    self_protected, self_pinned, safe_to_upgrade, safe_to_reimage, call_in_flight, outcome_open,
    outcome_open_and_intake_open, call_put_off, call_rejected, call_succeeded, call_superseded,
    attempts_spent, call_failed, disk_is_new, reimaged_in_place, install_under_way, newer_model_after_halt,
    runners_missing, registration_changed, registration_is_news, not_provisioned, health_command_fails,
    presence_lags, verification_may_fail, verification_failed;

/* The spare: conditions_spare.c */
Condition is_proving, spare_due_a_look, spare_not_serving, is_idle_spare, retires, retires_and_is_idle,
    no_longer_retiring, needs_spare, spare_unfit, only_spare_is_left, spare_may_start, spare_early_due,
    spare_is_lacking, spares_spent, spare_gone, size_to_restore, spare_replaced, spare_took_a_place,
    spare_superseded, spare_appeared, spare_unsent, spare_request_stale, spare_never_came, spare_failed,
    spare_lost, own_proof_overdue, own_registration_changed, own_proof_failed, spare_not_needed,
    spare_cannot_leave;

bool spare_size_is_ours(const Observation *seen);

/* More spares than one: conditions_surge.c */
Condition may_surge, surge_early_due, surge_may_start, surge_unsent, surge_withdrawn, surge_falls_short,
    surge_arrived, surge_has_settled, spare_never_started, next_spare_leaves, next_spare_proves;
/* How many spares to ask for in all. */
size_t surge_target(const Observation *seen);
const Instance *next_spare(const Observation *seen);

/* Capacity: conditions_size.c */
Condition surplus_has_work, may_be_surplus, surplus_is_stale, fleet_grows, drain_holds_up_growth,
    surplus_turn_due_a_look, size_to_lower;
bool is_surplus(const Observation *seen);
bool surplus_stands(const Observation *seen);

/* This instance is the spare or a surplus, and is to remove itself. */
bool is_retiring(const Observation *seen);
/* An instance that was not there when the spare was asked for. */
const Instance *newcomer(const Observation *seen);
/* An instance that was not there when the turn's holder asked to be replaced. */
const Instance *successor(const Observation *seen);
bool halted_in_this_phase(const Observation *seen);
bool turn_is_overdue(const Observation *seen, const Turn *turn, Millis slack, Reason *why);
/* Long enough for every instance to have read the record at least once. */
Millis round_of_polls(const Observation *seen);
/* Words the reason, and returns true. */
bool because(Reason *why, const char *format, ...) PRINTF(2, 3);
/* Adds what a person could do about it, and returns true. */
bool remedy(Reason *why, bool needed, const char *format, ...) PRINTF(3, 4);
