import { randomBytes, scrypt, timingSafeEqual } from 'node:crypto';
import { MAX_PASSWORD_BYTES, MetaqError } from '@metaq/common/protocol';

/** The scheme fixes the cost at 16 MiB and some tens of milliseconds, so that no hash can ask for more. */
const SCHEME = 'scrypt-14-8-1';
const COST = { N: 2 ** 14, r: 8, p: 1 };
const SALT_BYTES = 16;
const KEY_BYTES = 32;
/** No character in a hash means anything to a shell, to YAML or to server.ini. */
const FORM = new RegExp(`^${SCHEME}\\.[\\w-]{22}\\.[\\w-]{43}$`);
/** Bytes that are not UTF-8 all decode to U+FFFD, so a random binary password would be left with few of its bits. */
const INVISIBLE = /[\p{Cc}\uFFFD]|^\s|\s$/u;

/** Returns a value for `passwordHash` in server.ini. */
export async function hashPassword(password: string): Promise<string> {
  checkLength(password);
  const salt = randomBytes(SALT_BYTES);
  return format(salt, await derive(password, salt));
}

/** Returns a hash that takes as long to check as a real one, and that no password matches. */
export function decoyHash(): string {
  return format(randomBytes(SALT_BYTES), randomBytes(KEY_BYTES));
}

export function isPasswordHash(text: string): boolean {
  return FORM.test(text);
}

export async function fitsHash(password: string, hash: string): Promise<boolean> {
  const [, salt = '', key = ''] = hash.split('.');
  return timingSafeEqual(
    await derive(password, Buffer.from(salt, 'base64url')),
    Buffer.from(key, 'base64url'),
  );
}

/** Returns the password that a file or a pipe holds. It refuses one that nobody would think to type. */
export function passwordIn(text: string): string {
  const [line = ''] = text.split(/[\r\n]/, 1);
  const password = text.slice(line.length).trim() === '' ? line : text;
  checkLength(password);
  if (!INVISIBLE.test(password)) return password;
  const rule = 'A password must be one line of UTF-8 text, with no space at either end.';
  throw new MetaqError('INVALID_VALUE', rule);
}

function checkLength(password: string): void {
  if (password === '' || Buffer.byteLength(password) > MAX_PASSWORD_BYTES)
    throw new MetaqError('INVALID_VALUE', `A password must be 1 to ${MAX_PASSWORD_BYTES} bytes long.`);
}

function format(salt: Buffer, key: Buffer): string {
  return [SCHEME, salt.toString('base64url'), key.toString('base64url')].join('.');
}

function derive(password: string, salt: Buffer): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    scrypt(password, salt, KEY_BYTES, COST, (error, key) => (error ? reject(error) : resolve(key)));
  });
}
