import type { OptionRule } from '@metaq/common/client';

export interface Address {
  host: string;
  port: number;
}

export const SOME_ADDRESSES: OptionRule = {
  expected: "a list of one or more 'host:port', with an IPv6 host in brackets",
  accepts: (list) => Array.isArray(list) && list.length > 0 && Array.from(list).every(parseAddress),
  convert: (list) => (typeof list === 'string' ? list.split(',').map((address) => address.trim()) : list),
};

export function parseAddress(text: unknown): Address | undefined {
  const { bracketed, name, port } =
    /^(?:\[(?<bracketed>[\da-f:.]+)\]|(?<name>[\w.-]+)):(?<port>\d{1,5})$/i.exec(
      typeof text === 'string' ? text : '',
    )?.groups ?? {};
  const host = bracketed ?? name;
  return host && Number(port) >= 1 && Number(port) <= 65_535 ? { host, port: Number(port) } : undefined;
}
