import { MAX_PASSWORD_BYTES, MetaqError } from '@metaq/common/protocol';

/** Bytes that are not UTF-8 all decode to U+FFFD, so a random binary password would be left with few of its bits. */
const UNSEEN = /[\p{Cc}\uFFFD]|^\s|\s$/u;

/** The password that a file or a pipe holds. It refuses one that nobody would think to type. */
export function passwordIn(text: string): string {
  const [line = ''] = text.split(/[\r\n]/, 1);
  const password = text.slice(line.length).trim() === '' ? line : text;
  if (password === '' || Buffer.byteLength(password) > MAX_PASSWORD_BYTES)
    throw new MetaqError('INVALID_VALUE', `A password must be 1 to ${MAX_PASSWORD_BYTES} bytes long.`);
  if (UNSEEN.test(password))
    throw new MetaqError(
      'INVALID_VALUE',
      'A password must be one line of UTF-8 text, with no space at either end.',
    );
  return password;
}
