% The guardrail: what may be done about one incident. docs/response.md lists the facts that these rules read.
%
%   propose(Rule, Address)   this address is worth blocking
%   never(Rule, Address)     it is not blocked, whoever approves
%   review(Rule)             nothing is blocked until a person approves
%   escalate(Rule)           the same, and the incident is urgent
%   ignore(Rule)             the incident needs no response
%   rule(Rule, Text)         the rule in words

target(A) :- propose(_, A).
new_target(A) :- target(A), not blocked(A).

% What to block

attacking :- family(("scan"; "flood"; "password_guessing"; "web_attack"; "exploit"; "spoofing")).
attacking :- family(("lateral_movement"; "malware"; "other")).
calling_out :- family(("command_and_control"; "exfiltration")).

rule(hostile_source, "The source of an attack is blocked.").
propose(hostile_source, A) :- attacking, source(A).
propose(hostile_source, A) :- calling_out, source(A), not direction("outbound").

rule(hostile_server, "The outside server that a host takes orders from, or sends data to, is blocked.").
propose(hostile_server, A) :- calling_out, destination(A), direction("outbound").

rule(background, "The internet's background of unanswered probes needs no response.").
ignore(background) :- family("probes").

rule(harmless, "A person has judged this traffic benign, or allowed it.").
ignore(harmless) :- verdict("benign").
ignore(harmless) :- status("allowed").

% What is never blocked

rule(critical_asset, "A critical asset is never isolated, and an attack from one is escalated.").
never(critical_asset, A) :- target(A), critical(A).
escalate(critical_asset) :- never(critical_asset, _).
escalate(critical_asset) :- calling_out, source(A), critical(A).

rule(gateway, "A gateway is never blocked.").
never(gateway, A) :- target(A), role(A, "gateway").

rule(resolver, "A DNS resolver is never blocked.").
never(resolver, A) :- target(A), role(A, "resolver").

rule(hub, "The federation's hub is never blocked.").
never(hub, A) :- target(A), role(A, "hub").

rule(this_machine, "The machine that runs Tocsin is never blocked.").
never(this_machine, A) :- target(A), role(A, "this_machine").

rule(exporter, "A flow exporter is never blocked.").
never(exporter, A) :- target(A), role(A, "exporter").

rule(protected, "The settings protect this address.").
never(protected, A) :- target(A), role(A, "protected").

rule(allow_listed, "The allow-list covers all that this address did in the incident.").
never(allow_listed, A) :- target(A), allowed(A), not verdict("attack").

rule(not_a_host, "A broadcast, multicast, loopback or link-local address, or a name, is never blocked.").
never(not_a_host, A) :- target(A), role(A, "not_a_host").

rule(pseudonym, "Stored addresses are anonymised, so this one may belong to somebody else.").
never(pseudonym, A) :- target(A), anonymised.

% What goes to a person

rule(tier_five, "Zero-trust risk tier 5 is escalated.").
escalate(tier_five) :- tier(5).

rule(repeat_offender, "Three incidents of the same identity in the week before raise tier 4 to an escalation.").
escalate(repeat_offender) :- tier(4), past_incidents(N), N >= 3.

rule(low_confidence, "An incident with a confidence under 0.65 goes to a person.").
review(low_confidence) :- confidence(Percent), Percent < 65.

rule(may_be_spoofed, "The source may be spoofed: it completed no TCP exchange, and is in no verified network.").
review(may_be_spoofed) :- target(_), source(A), not handshake(A), not role(A, "verified").

rule(hourly_cap, "This would pass the cap on blocks an hour.").
review(hourly_cap) :- new_target(_), blocks_left(Left), #count { A : new_target(A) } > Left.

rule(impossible_counters, "A flow's counters are physically impossible, so its record is faulty or forged.").
review(impossible_counters) :- packet_size(Bytes), Bytes < 20.
review(impossible_counters) :- packet_size(Bytes), Bytes > 65575.
review(impossible_counters) :- bytes_without_packets.
review(impossible_counters) :- megabits_a_second(Rate), link_megabits(Link), Rate > Link.

rule(many_addresses, "The incident has more addresses than it lists, so a block would miss some.").
review(many_addresses) :- propose(hostile_source, _), sources(N), #count { A : source(A) } < N.
review(many_addresses) :- propose(hostile_server, _), destinations(N), #count { A : destination(A) } < N.

rule(earlier_sources, "The incident has several sources over more than 15 minutes, so some may have stopped long ago.").
review(earlier_sources) :- propose(hostile_source, _), sources(N), N > 1, span_seconds(Span), Span > 900.

rule(shared_server, "A web, name, time or mail server may serve the rest of the site too.").
review(shared_server) :- propose(hostile_server, _), port((25; 53; 80; 123; 443; 465; 587; 853; 993)).

rule(site_service, "The caller is a gateway, resolver or other service of the site, which may need this server.").
review(site_service) :- propose(hostile_server, _), source(A), role(A, Role), Role != "verified".

rule(already_blocked, "One end was blocked already, so these flows may be no more than retries.").
review(already_blocked) :- new_target(_), source(A), cut_off(A).
review(already_blocked) :- new_target(_), destination(A), cut_off(A), destinations(1).

rule(stale, "The last flow is over 15 minutes old or has no believable time, so the address may have changed hands.").
fresh :- age_seconds(Age), |Age| <= 900.
review(stale) :- new_target(_), not fresh.

rule(overruled, "A person undid or declined a block of this address in the last day.").
review(overruled) :- new_target(A), undone(A).

rule(closed, "A person has closed the incident.").
review(closed) :- new_target(_), status("closed").

rule(hub_unknown, "The hub's name could not be looked up, so this address may be the hub's.").
review(hub_unknown) :- new_target(_), hub_unresolved.

rule(quiet_sensor, "A quiet sensor needs a person to look at it.").
review(quiet_sensor) :- family("sensor_quiet").
