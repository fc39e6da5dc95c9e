/** Judges a history once every fault has been healed and everything has been read. */
import type { Found, Handling, Place, Send, TransactionRecord } from './history.ts';

export type FaultKind =
  | 'unsettled'
  | 'never-sent'
  | 'missing'
  | 'not-written-present'
  | 'stored-twice'
  | 'offset-shared'
  | 'aborted-read'
  | 'seen-in-part'
  | 'out-of-order'
  | 'handlers-overlap';

export interface Fault {
  kind: FaultKind;
  id: string;
  detail: string;
}

export interface Evidence {
  sends: readonly Send[];
  transactions?: readonly TransactionRecord[];
  /** Every group among these must have handled every acknowledged message. */
  handlings?: readonly Handling[];
  /** A reading of the whole topic, in any order. Without it, the handlings show what is stored. */
  stored?: Iterable<Found>;
}

type Sighting = Place & { id: string };
type Sends = ReadonlyMap<string, Send>;

/** The first `limit` faults of each kind. A sound history has none. */
export function findFaults(evidence: Evidence, limit = 10): Fault[] {
  const counts = new Map<FaultKind, number>();
  const faults: Fault[] = [];
  for (const fault of allFaults(evidence)) {
    const count = counts.get(fault.kind) ?? 0;
    if (count < limit) faults.push(fault);
    counts.set(fault.kind, count + 1);
  }
  return faults;
}

function* allFaults({ sends, transactions = [], handlings = [], stored }: Evidence): Generator<Fault> {
  const byId = new Map(sends.map((send) => [send.id, send]));
  const read =
    stored &&
    Array.from(stored, ({ value, topic, partition, offset }) => ({ id: value.id, topic, partition, offset }));
  const acknowledged = sends.flatMap(({ id, place }) => (place ? [{ id, ...place }] : []));
  const seen = [...(read ?? []), ...handlings];
  // Where only one topic is in play, a send need not name it.
  const hasTopics = [...acknowledged, ...seen].every(({ topic }) => topic !== undefined);
  const logOf = ({ topic, partition }: Place): string => (hasTopics ? `${topic}/${partition}` : partition);

  for (const { id, outcome } of sends) {
    if (outcome === 'unsettled') yield { kind: 'unsettled', id, detail: 'its send never settled' };
  }
  yield* sharedOffsets([...acknowledged, ...seen], logOf);
  const staged = new Set(transactions.flatMap(({ messages }) => messages));
  yield* wrongCopies(
    seen.filter(({ id }) => !staged.has(id)),
    byId,
    logOf,
  );
  yield* brokenTransactions(transactions, seen, logOf);

  if (read || handlings.length === 0) {
    yield* missing(acknowledged, read ?? [], logOf, 'stored');
    for (const log of groupBy(read ?? [], logOf).values()) {
      yield* outOfOrder(
        log.sort((a, b) => a.offset - b.offset),
        byId,
      );
    }
  }
  for (const [group, handled] of groupBy(handlings, ({ group }) => group)) {
    handled.sort((a, b) => a.startUs - b.startUs);
    yield* missing(acknowledged, handled, logOf, `handled by group "${group}"`);
    yield* outOfOrder(handled, byId);
    yield* overlaps(
      handled.filter(({ isRedriven }) => !isRedriven),
      byId,
    );
    // A redriven message runs in the partition that it came from, which its key may have left since.
    if (!handled.some(({ isRedriven }) => isRedriven)) continue;
    for (const inPartition of groupBy(handled, logOf).values()) yield* overlaps(inPartition, byId);
  }
}

function* sharedOffsets(sightings: Sighting[], logOf: (place: Place) => string): Generator<Fault> {
  for (const [log, inLog] of groupBy(sightings, logOf)) {
    const holders = new Map<number, string>();
    for (const { id, offset } of inLog) {
      const other = holders.get(offset) ?? id;
      if (other !== id) yield { kind: 'offset-shared', id, detail: `${other} is also at ${log}@${offset}` };
      else holders.set(offset, id);
    }
  }
}

function* wrongCopies(seen: Sighting[], sends: Sends, logOf: (place: Place) => string): Generator<Fault> {
  for (const [id, sightings] of groupBy(seen, ({ id }) => id)) {
    const send = sends.get(id);
    if (send && send.outcome !== 'not-written' && sightings.length === 1) continue;
    const places = new Set(sightings.map((place) => `${logOf(place)}@${place.offset}`));
    const detail = `it is at ${[...places].join(' and ')}`;
    if (!send) yield { kind: 'never-sent', id, detail };
    else if (send.outcome === 'not-written') yield { kind: 'not-written-present', id, detail };
    // Rerouting never explains two copies in one partition.
    const allowed = send?.mayReroute ? new Set(sightings.map(logOf)).size : 1;
    if (places.size > allowed) yield { kind: 'stored-twice', id, detail };
  }
}

/** A transaction whose outcome is unknown may be there or not, but only whole. */
function* brokenTransactions(
  transactions: readonly TransactionRecord[],
  seen: Sighting[],
  logOf: (place: Place) => string,
): Generator<Fault> {
  const sightings = groupBy(transactions.length > 0 ? seen : [], ({ id }) => id);
  for (const { id, outcome, messages } of transactions) {
    const present = messages.filter((message) => sightings.has(message));
    const detail = `${present.length} of its ${messages.length} messages were read`;
    if (present.length === 0) {
      if (outcome === 'committed' && messages.length > 0) yield { kind: 'missing', id, detail };
    } else if (outcome === 'aborted') yield { kind: 'aborted-read', id, detail };
    else if (present.length < messages.length) yield { kind: 'seen-in-part', id, detail };
    for (const message of present) {
      const places = new Set(sightings.get(message)?.map((place) => `${logOf(place)}@${place.offset}`));
      if (places.size > 1)
        yield { kind: 'stored-twice', id: message, detail: `it is at ${[...places].join(' and ')}` };
    }
  }
}

function* missing(
  acknowledged: Sighting[],
  seen: Sighting[],
  logOf: (place: Place) => string,
  how: string,
): Generator<Fault> {
  const byId = groupBy(seen, ({ id }) => id);
  for (const place of acknowledged) {
    if (byId.get(place.id)?.some((other) => other.offset === place.offset && logOf(other) === logOf(place)))
      continue;
    yield { kind: 'missing', id: place.id, detail: `it was not ${how} at ${logOf(place)}@${place.offset}` };
  }
}

/** Looks at the first delivery of each acknowledged message: a repeat may come at any time. */
function* outOfOrder(deliveries: Sighting[], sends: Sends): Generator<Fault> {
  const delivered = new Set<Send>();
  const latest = new Map<string, Send>();
  for (const { id, topic } of deliveries) {
    const send = sends.get(id);
    if (send?.key === undefined || send.outcome !== 'acknowledged' || delivered.has(send)) continue;
    delivered.add(send);
    const stream = JSON.stringify([topic, send.sender, send.key]);
    const before = latest.get(stream);
    if (before && before.count > send.count) {
      yield { kind: 'out-of-order', id, detail: `key ${send.key} had ${before.count} before ${send.count}` };
    } else latest.set(stream, send);
  }
}

function* overlaps(handled: Handling[], sends: Sends): Generator<Fault> {
  const lastToEnd = new Map<string, Handling>();
  for (const handling of handled) {
    const key = sends.get(handling.id)?.key;
    if (key === undefined) continue;
    const stream = JSON.stringify([handling.topic, key]);
    const before = lastToEnd.get(stream);
    if (before && endOf(before) > handling.startUs) {
      yield {
        kind: 'handlers-overlap',
        id: handling.id,
        detail: `key ${key} was still busy with ${before.id}`,
      };
    }
    if (!handling.isExcused && (!before || endOf(handling) > endOf(before))) lastToEnd.set(stream, handling);
  }
}

/** A handler that never ended holds its key for ever, unless the test excuses it, as after a kill. */
function endOf({ endUs }: Handling): number {
  return endUs ?? Number.POSITIVE_INFINITY;
}

function groupBy<Item>(items: readonly Item[], nameOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const name = nameOf(item);
    const group = groups.get(name);
    if (group) group.push(item);
    else groups.set(name, [item]);
  }
  return groups;
}
