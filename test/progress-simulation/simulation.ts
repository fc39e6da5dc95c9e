/**
 * Drives the consumer's real `PartitionProgress` with seeded random events, and checks each write to a model of ZooKeeper.
 *
 * A run has two logs: a partition, and the dead letters that are redriven to it. In a pipeline, handlers produce their
 * output in transactions, and each message must give exactly one output or one dead letter. Otherwise handlers run side
 * by side, and no commit may pass a message that none of them has finished.
 */
import { OffsetSet } from '../../packages/consumer/src/partition/offset-set.ts';
import { type Commit, PartitionProgress } from '../../packages/consumer/src/partition/progress.ts';
import { Random } from '../support/random.ts';

const PARTITION_LENGTH = 40;
const STEPS = 400;

function check(condition, fault) {
  if (!condition) throw new Error(fault);
}

/** What has really happened to a log's messages since the seek to `start`. */
function newHistory(start) {
  return { start, handled: new Set(), results: new Set() };
}

/** One log with its node in ZooKeeper, its current owner, and that owner's handler calls and transactions. */
class ModelLog {
  node = { offsets: new OffsetSet(0), history: newHistory(0) };
  nowMs = 0;

  constructor(run, isMessage, onDeadLetter) {
    Object.assign(this, { ...run, isMessage, onDeadLetter });
    this.claim();
  }

  claim() {
    this.progress = new PartitionProgress('the log', this.node.offsets.copy());
    this.history = this.node.history;
    this.calls = [];
    this.failedCalls = [];
    this.transactions = [];
    this.write = undefined;
  }

  isDone(offset, { start, handled, results }) {
    return offset < start || !this.isMessage[offset] || handled.has(offset) || results.has(offset);
  }

  read() {
    const { progress, isMessage } = this;
    if (this.calls.length >= (this.isPipeline ? 1 : 6)) return;
    const offsets = [];
    let end = progress.readOffset;
    for (const limit = this.random.int(1, 3); offsets.length < limit && end < isMessage.length; end++) {
      if (!isMessage[end]) continue;
      if (progress.isFinished(end)) this.count('finished messages skipped');
      else offsets.push(end);
    }
    progress.start(offsets[0] ?? end, end);
    if (offsets.length === 0) return;
    const isCommitted = (offset) => this.node.history === this.history && this.node.offsets.has(offset);
    check(!offsets.some(isCommitted) || this.write, 'A committed message was delivered again.');
    this.calls.push({ offsets, end, generation: progress.generation, history: this.history });
    this.startAttempt(this.calls.at(-1));
  }

  startAttempt(call) {
    const { ackGeneration } = this.progress;
    call.attempt = { call, offsets: call.offsets, unacknowledged: new Set(call.offsets), ackGeneration };
    if (call.offsets.length > 1) this.progress.onBatch(call.offsets);
  }

  /** Forgets the messages that transactions have committed, and returns whether any are left. */
  dropCommitted(call) {
    const [start] = call.offsets;
    call.offsets = call.offsets.filter((offset) => !this.progress.isFinished(offset));
    this.progress.finish(start, call.offsets[0] ?? call.end, call.generation);
    if (call.offsets.length === 0) this.calls = this.calls.filter((other) => other !== call);
    return call.offsets.length > 0;
  }

  retry(call) {
    if (call.attempt || this.write?.call === call) return;
    if (this.progress.isInDoubt) return this.count('retries that waited for a commit');
    if (this.dropCommitted(call)) this.startAttempt(call);
  }

  /** A handler sends one message's output in a transaction, and acknowledges it. It may also fail in between. */
  produce(attempt, mayFail) {
    const offset = this.random.pick([...attempt.unacknowledged]);
    if (!this.isPipeline || offset === undefined) return;
    if (this.transactions.length === 0 || this.random.chance(0.2))
      this.transactions.push({ messages: 0, firstSentMs: ++this.nowMs, outputs: [] });
    const transaction = this.random.pick(this.transactions);
    transaction.messages++;
    transaction.outputs.push({ offset, history: attempt.call.history });
    if (mayFail && this.random.chance(0.1)) return this.fail(attempt.call);
    attempt.unacknowledged.delete(offset);
    try {
      transaction.hold = this.progress.acknowledge(offset, attempt.ackGeneration, transaction);
    } catch {
      this.count('acknowledgements refused');
      this.progress.forfeit(offset, attempt.ackGeneration);
      this.abort(transaction);
    }
  }

  succeed(call) {
    if (!call.attempt || (this.isPipeline && call.attempt.unacknowledged.size > 0)) return;
    if (this.progress.onReturn()) return this.fail(call);
    if (!this.isPipeline) for (const offset of call.offsets) call.history.handled.add(offset);
    this.progress.finish(call.offsets[0], call.end, call.generation);
    this.calls = this.calls.filter((other) => other !== call);
  }

  fail(call) {
    if (!call.attempt) return;
    this.progress.onFailure(++this.nowMs);
    this.failedCalls.push(call.attempt);
    call.attempt = undefined;
    const isObsolete = call.history !== this.history;
    const rewinds = this.calls.length === 1 && !this.progress.isInDoubt && this.random.chance(0.3);
    if (rewinds && !isObsolete) this.progress.rewind();
    if (rewinds || isObsolete) this.calls = this.calls.filter((other) => other !== call);
  }

  abort(transaction) {
    this.transactions = this.transactions.filter((other) => other !== transaction);
    if (transaction.hold) this.progress.endTransaction(transaction.hold, 'aborted');
  }

  beginTransactionCommit(transaction) {
    if (this.write || !transaction.hold) return;
    let commit: Commit;
    try {
      commit = this.progress.transactionCommit(transaction.hold);
    } catch {
      this.count('commits refused');
      return this.abort(transaction);
    }
    const isCurrent = transaction.outputs.every(({ history }) => history === this.history);
    check(isCurrent, 'A transaction from before a seek was committed.');
    this.transactions = this.transactions.filter((other) => other !== transaction);
    const results = transaction.outputs.map(({ offset }) => offset);
    this.write = { commit, history: this.history, results, hold: transaction.hold };
  }

  beginDeadLetter(call) {
    if (this.write || call.attempt || !this.onDeadLetter() || !this.dropCommitted(call)) return;
    const [offset, next = call.end] = call.offsets;
    const commit = this.progress.deadLetterCommit([
      { start: offset, end: next, generation: call.generation },
    ]);
    this.write = { commit, history: this.history, results: [offset], call };
  }

  beginCommit() {
    this.write ??= { commit: this.progress.commit(), history: this.history, results: [] };
  }

  /** ZooKeeper applies the write that is under way, or does not. The owner may not find out which. */
  endWrite(isApplied, isKnown) {
    const { write, progress } = this;
    if (!write) return;
    this.write = undefined;
    if (isApplied) this.apply(write);
    if (isApplied && isKnown) progress.onCommitted(write.commit);
    const outcome = isApplied ? 'committed' : 'aborted';
    if (write.hold) progress.endTransaction(write.hold, isKnown ? outcome : 'unknown');
    if (!isKnown) this.claim();
  }

  apply({ commit: { offsets }, history, results, call }) {
    for (const offset of results) {
      check(!history.results.has(offset), `Offset ${offset} has given a second result.`);
      check(offsets.has(offset), `The result of offset ${offset} was committed without its progress.`);
      history.results.add(offset);
    }
    if (call) this.onDeadLetter(true);
    if (offsets.bounds.length > 0) this.count('commits with ranges');
    for (let offset = 0; offset < this.isMessage.length; offset++) {
      if (offsets.has(offset))
        check(this.isDone(offset, history), `A commit passed offset ${offset}, which is unfinished.`);
      else if (history === this.node.history)
        check(!this.node.offsets.has(offset), `A commit took back offset ${offset}.`);
    }
    this.node = { offsets, history };
  }

  seek() {
    const offset = this.random.int(0, this.isMessage.length);
    this.progress.seek(offset);
    this.history = newHistory(offset);
    this.calls = this.calls.filter(({ attempt }) => attempt);
    this.count('seeks');
  }

  /** The owner commits and gives up the log. Unless it has lost its claim, all that it has finished must be committed. */
  release() {
    this.endWrite(true, true);
    this.beginCommit();
    this.endWrite(true, true);
    if (!this.isPipeline && !this.progress.isLost) {
      const repeated = [...this.finishedByOwner()].find((offset) => !this.node.offsets.has(offset));
      check(repeated === undefined, `A clean handover repeats offset ${repeated}.`);
    }
    this.count(this.progress.isLost ? 'claims lost' : 'handovers');
    this.claim();
  }

  *finishedByOwner() {
    for (let offset = 0; offset < this.progress.readOffset; offset++) {
      const isInFlight = this.calls.some(
        (call) => call.history === this.history && call.offsets[0] <= offset && offset < call.end,
      );
      if (!isInFlight) yield offset;
    }
  }

  /** Makes one random event happen. Without `hasFaults`, only those that move the work forward. */
  step(hasFaults, maySeek) {
    const { random } = this;
    const call = random.pick(this.calls);
    const transaction = random.pick(this.transactions);
    const failed = random.pick(this.failedCalls);
    const events = [
      [6, () => !this.calls.some(({ history }) => history !== this.history) && this.read()],
      [10, () => call?.attempt && this.produce(call.attempt, hasFaults)],
      [6, () => call && this.succeed(call)],
      [3, () => call && this.retry(call)],
      [3, () => transaction && this.beginTransactionCommit(transaction)],
      [2, () => this.beginCommit()],
      [6, () => this.endWrite(true, true)],
    ];
    const faults = [
      [2, () => call && this.fail(call)],
      [2, () => call && this.beginDeadLetter(call)],
      [0.5, () => transaction && this.abort(transaction)],
      // A call that has timed out runs on.
      [1, () => failed && this.produce(failed, false)],
      [0.5, () => this.endWrite(false, true)],
      [0.2, () => this.endWrite(random.chance(0.5), false)],
      [0.2, () => this.claim()],
      [0.3, () => this.release()],
      [maySeek ? 0.3 : 0, () => this.seek()],
    ];
    const choices = hasFaults ? [...events, ...faults] : events;
    let left = random.next() * choices.reduce((sum, [weight]) => sum + weight, 0);
    for (const [weight, happen] of choices) {
      if (left >= 0 && left < weight) happen();
      left -= weight;
    }
    if (this.progress.isLost) this.release();
  }

  /** Works without faults until the whole log is committed. */
  finish() {
    const isCommitted = () =>
      this.node.history === this.history && this.node.offsets.offset >= this.isMessage.length;
    for (let steps = 0; !isCommitted() || this.write; steps++) {
      check(steps < 200_000, `The committed offset never got past ${this.node.offsets.offset}.`);
      this.step(false, false);
    }
  }
}

function simulateOne(seed, count) {
  const random = new Random(seed);
  const run = { random, count, isPipeline: random.chance(0.7) };
  const letters = [];
  /** Returns whether there is room for another dead letter. */
  const onDeadLetter = (isWritten) => {
    if (isWritten) letters.push(true);
    if (isWritten) count('dead letters');
    return letters.length < PARTITION_LENGTH;
  };
  const isMessage = Array.from({ length: PARTITION_LENGTH }, () => random.chance(0.85));
  const partition = new ModelLog(run, isMessage, onDeadLetter);
  const redrive = new ModelLog(run, letters, onDeadLetter);
  for (let step = 0; step < STEPS; step++) {
    partition.step(true, true);
    if (letters.length > 0) redrive.step(true, false);
  }
  partition.finish();
  redrive.finish();
  if (letters.length > 0) count('redrives');
}

/** Runs `runs` seeds from `firstSeed` on, and returns the first failure. `counts` gets how often each case came up. */
export function simulate(firstSeed, runs, counts = {}) {
  const count = (name) => {
    counts[name] = (counts[name] ?? 0) + 1;
  };
  for (let seed = firstSeed; seed < firstSeed + runs; seed++) {
    try {
      simulateOne(seed, count);
    } catch (error) {
      return { seed, error };
    }
  }
  return undefined;
}
