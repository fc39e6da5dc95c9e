import { isUtf8 } from 'node:buffer';
import type { Admin, Browsed, BrowseOptions, PlainMessage } from '@metaq/admin';
import { POINT_HELP, pairs, point, wholeNumber } from '../arguments.ts';
import type { MetaqCommand } from '../command.ts';
import { page, problemsOf, table, uniqueLines } from '../table.ts';
import { progressOf } from '../terminal.ts';
import { adminAction } from './action.ts';

const SHOWN_CHARACTERS = 200;

type BrowseFlags = BrowseOptions & { header?: Record<string, string> };

export function addBrowseCommand(topics: MetaqCommand): void {
  topics
    .command('browse <topic>')
    .description('show a page of messages, by offset, time, key, id or header')
    .option('--from <start>', `${POINT_HELP}; latest shows the last ones (default: earliest)`, point)
    .option('-p, --partition <partition>', 'only this one, such as 0-1')
    .option('-k, --key <key>', 'only messages with this key')
    .option('--id <id>', 'only messages with this id')
    .option('-H, --header <name=value>', 'only messages with this header; may be repeated', pairs)
    .encodingOption('with json, read text and bytes as JSON')
    .option('--cursor <cursor>', 'the older or the newer page, as the last one named it')
    .option('-n, --limit <count>', 'how many (default: 20)', wholeNumber(1, 1000))
    .examples(
      'metaq topics browse orders --from latest',
      'metaq topics browse orders --partition 0-1 --from 1200 --limit 1 --json',
      'metaq topics browse orders --key customer-42 --from 2h',
    )
    .action(adminAction(browse, showPage, ({ unavailable }) => unavailable.length > 0));
}

function browse(admin: Admin, flags: BrowseFlags, topic: string): Promise<Browsed> {
  const { partition, from, cursor, key, id, header: headers, encoding, limit } = flags;
  const onProgress = progressOf('Searching');
  return admin.browse(topic, { partition, from, cursor, key, id, headers, encoding, limit, onProgress });
}

function showPage({ messages, gaps, unavailable, older, newer }: Browsed): string {
  return page(
    messages.length === 0
      ? 'No message was found.'
      : table(messages, {
          PARTITION: 'partition',
          OFFSET: 'offset',
          TIME: ({ timestamp }) => new Date(timestamp).toISOString(),
          KEY: ({ key, keyBase64 }) => shortened(keyBase64 ? `base64:${keyBase64}` : (key ?? '-')),
          VALUE: (message) => shortened(valueText(message)),
        }),
    uniqueLines(gaps.map(showGap)),
    problemsOf(unavailable),
    uniqueLines([
      older && `For older messages, repeat this with --cursor ${older}`,
      newer && `For newer messages, repeat this with --cursor ${newer}`,
    ]),
  );
}

function showGap({ fromOffset, toOffset, partition, reason }: Browsed['gaps'][number]): string {
  return `Offsets ${fromOffset} to ${toOffset - 1} of ${partition} were lost to ${reason}.`;
}

function valueText({ value, valueBase64, isTombstone }: PlainMessage): string {
  if (isTombstone) return '(tombstone)';
  if (valueBase64 !== undefined) return bytesText(valueBase64);
  return typeof value === 'string' ? value : String(JSON.stringify(value));
}

/** Every value from a Kafka producer is bytes, and most are text. */
function bytesText(base64: string): string {
  const bytes = Buffer.from(base64, 'base64');
  const text = bytes.toString();
  return isUtf8(bytes) && !/[^\P{Cc}\t\n\r]/u.test(text) ? text : `base64:${base64}`;
}

function shortened(text: string): string {
  return text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS).toWellFormed()}…` : text;
}
