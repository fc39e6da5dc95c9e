import type { Browsed, BrowseOptions, PlainMessage } from '@metaq/admin';
import { progressOf } from '../progress.ts';
import { type AdminOptions, report } from './report.ts';
import { page, problemsOf, table } from './table.ts';

const SHOWN_CHARACTERS = 200;

interface CommandOptions extends AdminOptions, BrowseOptions {
  header?: Record<string, string>;
}

export async function browse(topic: string, options: CommandOptions): Promise<void> {
  const { partition, from, cursor, key, id, header: headers, limit } = options;
  const onProgress = progressOf('Searching');
  const { unavailable } = await report(
    options,
    (admin) => admin.browse(topic, { partition, from, cursor, key, id, headers, limit, onProgress }),
    show,
  );
  if (unavailable.length > 0) process.exitCode = 1;
}

function show({ messages, gaps, unavailable, older, newer }: Browsed): string {
  return page(
    messages.length === 0
      ? 'No message was found.'
      : table(messages, {
          PARTITION: ({ partition }) => partition,
          OFFSET: ({ offset }) => offset,
          TIME: ({ timestamp }) => new Date(timestamp).toISOString(),
          KEY: ({ key }) => shortened(key ?? '-'),
          VALUE: (message) => shortened(valueText(message)),
        }),
    gaps
      .map(
        (gap) =>
          `Offsets ${gap.fromOffset} to ${gap.toOffset - 1} of ${gap.partition} were lost to ${gap.reason}.`,
      )
      .join('\n'),
    problemsOf(unavailable),
    [
      older && `For older messages, repeat this with --cursor ${older}`,
      newer && `For newer messages, repeat this with --cursor ${newer}`,
    ]
      .filter(Boolean)
      .join('\n'),
  );
}

function valueText({ value, valueBase64 }: PlainMessage): string {
  if (valueBase64 !== undefined) return `base64:${valueBase64}`;
  return typeof value === 'string' ? value : String(JSON.stringify(value));
}

function shortened(text: string): string {
  return text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS).toWellFormed()}…` : text;
}
