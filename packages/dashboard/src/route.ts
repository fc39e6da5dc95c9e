import { useLayoutEffect, useState } from 'preact/hooks';
import { queryOf } from './api.ts';

export type PageName = '' | 'brokers' | 'topics' | 'groups' | 'messages' | 'dead-letters';

/** The URL holds the whole state of a page, so that links can be shared and Back works. */
export interface Route {
  page: string;
  fields: Record<string, string | undefined>;
}

export function linkTo(page: PageName, fields: Record<string, string | number | undefined> = {}): string {
  const query = queryOf(fields);
  return `#/${page}${query && `?${query}`}`;
}

/** Returns the current URL with some of its fields changed. */
export function linkWith(changes: Record<string, string | number | undefined>): string {
  const { page, fields } = routeOf(location.hash);
  return linkTo(page as PageName, { ...fields, ...changes });
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener('hashchange', follow);
    return () => removeEventListener('hashchange', follow);
  }, []);
  return routeOf(hash);
}

/** Keeps a piece of state in a field of the URL. Setting it adds no history entry, so Back leaves the page. */
export function useAddressField(name: string): [string | undefined, (value: string | undefined) => void] {
  const set = (value: string | undefined): void => {
    history.replaceState(null, '', linkWith({ [name]: value }));
    dispatchEvent(new Event('hashchange'));
  };
  return [useRoute().fields[name], set];
}

function routeOf(hash: string): Route {
  const [page = '', ...query] = hash.slice('#/'.length).split('?');
  return { page, fields: Object.fromEntries(new URLSearchParams(query.join('?'))) };
}
