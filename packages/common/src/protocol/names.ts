import { MetaqError } from './errors.ts';
import { MAX_NAME_BYTES, MAX_TOPIC_NAME_BYTES } from './limits.ts';

/** Throws unless `name` is a valid name for a topic, a group, a consumer or a tag. `what` says which of them it is. */
export function checkName(what: string, name: unknown): asserts name is string {
  const fault = faultOf(name, what.endsWith('topic') ? MAX_TOPIC_NAME_BYTES : MAX_NAME_BYTES);
  if (fault !== undefined) throw new MetaqError('INVALID_NAME', `The ${what} name ${fault}.`);
}

function faultOf(name: unknown, maxBytes: number): string | undefined {
  if (typeof name !== 'string') return `must be a string, not ${name === null ? 'null' : typeof name}`;
  if (name === '') return 'is empty';
  const bytes = Buffer.byteLength(name);
  if (bytes > maxBytes) return `is ${bytes} bytes long, and the limit is ${maxBytes}`;
  if (/[\p{Cc}\p{Cs}]/u.test(name))
    return `${quote(name)} holds a control character or half a surrogate pair`;
  if (name !== name.trim()) return `${quote(name)} starts or ends with white space`;
  return undefined;
}

/** Puts a user's text in quotes, with nothing left in it that a terminal would act on. */
export function quote(text: string): string {
  return escapeControls(JSON.stringify(text));
}

export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Tells whether `name` matches `pattern`, in which a `*` stands for any text. */
export function matchesPattern(pattern: string, name: string): boolean {
  const [first = '', ...middle] = pattern.split('*');
  const last = middle.pop();
  if (last === undefined) return name === first;
  if (!name.startsWith(first)) return false;
  let position = first.length;
  for (const part of middle) {
    const found = name.indexOf(part, position);
    if (found < 0) return false;
    position = found + part.length;
  }
  return name.length - last.length >= position && name.endsWith(last);
}
