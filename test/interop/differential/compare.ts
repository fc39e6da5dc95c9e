/** Finds the differences between two replies, and reads the ones that the manual lists. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ZERO_UUID } from '../../../packages/broker/src/protocols/kafka/codec/index.ts';
import { CHECKOUT } from '../../support/command.ts';

/** Each server chooses these for itself, so only their presence is compared. */
const CHOSEN =
  /^(topicId|clusterId|port|memberId|leader|producerId|logDir|totalBytes|usableBytes|partitionSize)$/;
const ABSENT = [null, '', -1, ZERO_UUID];
/** These are written for people. */
const PROSE = /[eE]rrorMessage$|^documentation$/;
/** The protocol gives lists no order, so their items are paired by these fields. */
const IDENTIFIERS =
  /^(apiKey|name|topic|groupId|key|resourceName|resourceType|partitionIndex|index|groupInstanceId)$/;

/** Returns `[field, Kafka's value, ours]` for each difference. Where the error differs, the other fields are not compared. */
export function differences(kafka, ours, field = '') {
  if (PROSE.test(field)) return [];
  if (CHOSEN.test(field))
    [kafka, ours] = [kafka, ours].map((value) => (ABSENT.includes(value) ? value : 'given'));
  if (Buffer.isBuffer(kafka) && Buffer.isBuffer(ours))
    [kafka, ours] = [kafka, ours].map((bytes) =>
      field === 'records' ? batchesIn(bytes) : bytes.toString('hex'),
    );
  if (Array.isArray(kafka) && Array.isArray(ours)) return listDifferences(kafka, ours, field);
  if (kafka?.constructor !== Object || ours?.constructor !== Object)
    return kafka === ours ? [] : [[field, kafka, ours]];
  const decisive = ['connection', 'errorCode'].find((name) => kafka[name] !== ours[name]);
  const names = decisive ? [decisive] : Object.keys(kafka);
  return names.flatMap((name) => differences(kafka[name], ours[name], name));
}

function listDifferences(kafka, ours, field) {
  const [kafkaItems, ourItems] = [kafka, ours].map(byIdentity);
  const [kafkaKeys, ourKeys] = [kafka, ours].map((items) => items.map(identityOf).sort().join());
  const found = kafkaKeys === ourKeys ? [] : [[field, kafkaKeys, ourKeys]];
  for (const [identity, items] of kafkaItems)
    for (const [at, item] of (ourItems.get(identity) ?? []).slice(0, items.length).entries())
      found.push(...differences(items[at], item, field));
  return found;
}

function byIdentity(items) {
  const groups = new Map();
  for (const item of items) groups.set(identityOf(item), [...(groups.get(identityOf(item)) ?? []), item]);
  return groups;
}

function identityOf(item) {
  if (item?.constructor !== Object) return `${item}`;
  return `<${Object.keys(item).flatMap((name) => (IDENTIFIERS.test(name) ? [item[name]] : []))}>`;
}

/** A batch's checksum covers all but its offset and its leader epoch. Kafka may end with part of a batch, which clients drop. */
function batchesIn(records: Buffer) {
  const batches = [];
  for (let at = 0; at + 61 <= records.length; at += 12 + records.readInt32BE(at + 8)) {
    if (at + 12 + records.readInt32BE(at + 8) > records.length) break;
    const name = `${records.readBigInt64BE(at)}:${records.toString('hex', at + 17, at + 21)}`;
    batches.push({ name, leaderEpoch: records.readInt32BE(at + 12) });
  }
  return batches;
}

/** Reads the table of docs/kafka.md whose columns are Request, When, Fields and Reason. */
export function listedDifferences() {
  const manual = readFileSync(join(CHECKOUT, 'docs/kafka.md'), 'utf8');
  const [, table = ''] = /^\| Request +\| When .*\n.*\n((?:\|.*\n)+)/m.exec(manual) ?? [];
  return table
    .split('\n')
    .filter(Boolean)
    .map((row) => {
      const [apis, cases, fields] = row
        .split('|')
        .slice(1)
        .map((cell) => cell.trim().replaceAll('`', ''));
      const covers = (api, when, field) =>
        apis.split(', ').includes(api) &&
        (cases === 'Always' || cases.toLowerCase().split('; ').includes(when.toLowerCase())) &&
        fields.split(', ').includes(field);
      return { row: `${apis}: ${cases}`, covers };
    });
}
