import { isIP } from 'node:net';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { KIB, MetaqError, messageOf, quote } from '@metaq/common/protocol';
import { type Ensemble, parseConnectString } from '@metaq/common/zookeeper';

/** Turns a setting's text, which is never blank, into its value. Its error message is appended to the key's name. */
export type ValueParser<T> = (text: string) => T;

export interface DeletePolicy {
  action: 'delete' | 'archive';
  ageMs: number;
  compress: boolean;
}

const SIZE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
const AGE_UNITS_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 };
const TRUE_WORDS = ['true', 'yes', 'on', '1'];
const FALSE_WORDS = ['false', 'no', 'off', '0'];

export function refuse(expected: string, text: string): never {
  throw new MetaqError('INVALID_CONFIG', `must be ${expected}, not ${quote(text)}.`);
}

/** Returns the value of text such as `12` or `1024*1024`, and NaN for anything else. */
function product(text: string): number {
  const factors = text
    .split('*')
    .map((factor) => (/^\s*[+-]?\d+\s*$/.test(factor) ? Number(factor) : Number.NaN));
  return factors.reduce((a, b) => a * b);
}

/** A fraction is allowed only with a unit. Without one, `1.024` might be a thousand and twenty-four. */
function amount(text: string, unit: string): number {
  return unit !== '' && /^\d+\.\d+\s*$/.test(text) ? Number(text) : product(text);
}

export function integer(min: number, max: number): ValueParser<number> {
  return (text) => {
    const value = product(text);
    // Adding zero turns -0 into 0.
    return value >= min && value <= max ? value + 0 : refuse(`a whole number from ${min} to ${max}`, text);
  };
}

export function size(minBytes: number, maxBytes: number): ValueParser<number> {
  return (text) => {
    const [, number = '', unit = ''] = /^(.*?)(?:([kmgt])(?:i?b)?|b)?$/is.exec(text) ?? [];
    const power = unit === '' ? 0 : 'kmgt'.indexOf(unit.toLowerCase()) + 1;
    const bytes = Math.round(amount(number, unit) * KIB ** power);
    if (bytes >= minBytes && bytes <= maxBytes) return bytes;
    return refuse(
      `a size from ${sizeText(minBytes)} to ${sizeText(maxBytes)}, such as 1048576, 1024*1024 or 1MB`,
      text,
    );
  };
}

function sizeText(bytes: number): string {
  const power = SIZE_UNITS.findLastIndex((_, power) => bytes % KIB ** power === 0);
  return `${bytes / KIB ** power} ${SIZE_UNITS[power]}`;
}

export function flag(text: string): boolean {
  const word = text.toLowerCase();
  if (TRUE_WORDS.includes(word)) return true;
  return FALSE_WORDS.includes(word) ? false : refuse('true or false', text);
}

export function path(text: string): string {
  if (/\p{Cc}/u.test(text)) refuse('a path with no control characters', text);
  return resolve(text.replace(/^~(?=$|[\\/])/, homedir));
}

export function host(text: string): string {
  const bare = text.replace(/^\[(.*)\]$/, '$1');
  const isName = /^[\w-]+(\.[\w-]+)*\.?$/.test(bare) && !/^[\d.]+$/.test(bare);
  return isName || isIP(bare) ? bare : refuse('a host name or an IP address, with no port', text);
}

export function zooKeeperAddress(text: string): Ensemble {
  try {
    return parseConnectString(text);
  } catch (error) {
    throw new MetaqError('INVALID_CONFIG', `cannot be used. ${messageOf(error)}`);
  }
}

export function zooKeeperRoot(text: string): string {
  try {
    return parseConnectString('localhost', text).root;
  } catch {
    return refuse('a path that ZooKeeper allows, such as /metaq', text);
  }
}

export function list(text: string): string[] {
  const items = text.split(',').map((item) => item.trim());
  // Quotes and full-width commas would be taken for parts of the names, which would then match nothing.
  if (items.some((item) => /^["'“‘]|["'”’]$|，/.test(item)))
    throw new MetaqError(
      'INVALID_CONFIG',
      'must have plain commas between its items, and no quotes around each.',
    );
  return items.filter((item) => item !== '');
}

/** Credentials are a secret, so the error does not repeat them. */
export function credentials(text: string): string {
  if (!/^[^:]+:./.test(text)) throw new MetaqError('INVALID_CONFIG', 'must be user:password.');
  return text;
}

export function deletePolicy(text: string): DeletePolicy {
  const [action, age = '', compress, ...rest] = text
    .toLowerCase()
    .split(',')
    .map((part) => part.trim());
  const [, number = '', unit = ''] = /^(.*?)([dhms]?)$/s.exec(age) ?? [];
  const ageMs = Math.round(amount(number, unit) * AGE_UNITS_MS[(unit || 'h') as keyof typeof AGE_UNITS_MS]);
  // An age of 0 is refused: whoever writes it may well mean "never".
  if (ageMs > 0 && Number.isSafeInteger(ageMs) && rest.length === 0) {
    if (action === 'delete' && compress === undefined) return { action, ageMs, compress: false };
    if (action === 'archive' && [undefined, 'true', 'false'].includes(compress)) {
      return { action, ageMs, compress: compress === 'true' };
    }
  }
  return refuse(
    'delete,AGE or archive,AGE[,true], with an AGE above 0 in hours or ending in s, m, h or d',
    text,
  );
}

/** Returns the text that {@link deletePolicy} reads back as the same policy. */
export function deletePolicyText({ action, ageMs, compress }: DeletePolicy): string {
  const age = ageMs % AGE_UNITS_MS.h === 0 ? `${ageMs / AGE_UNITS_MS.h}` : `${ageMs / AGE_UNITS_MS.s}s`;
  return `${action},${age}${compress ? ',true' : ''}`;
}
