import { useEffect, useState } from 'preact/hooks';
import { queryOf } from './api.ts';

export type PageName = '' | 'brokers' | 'topics' | 'groups' | 'messages' | 'dead-letters';

/** All that a page shows is in its address, so that it can be shared and gone back to. */
export interface Route {
  page: string;
  fields: Record<string, string | undefined>;
}

export function linkTo(page: PageName, fields: Record<string, string | number | undefined> = {}): string {
  const query = queryOf(fields);
  return `#/${page}${query && `?${query}`}`;
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    follow();
    addEventListener('hashchange', follow);
    return () => removeEventListener('hashchange', follow);
  }, []);
  const [page = '', ...query] = hash.slice('#/'.length).split('?');
  return { page, fields: Object.fromEntries(new URLSearchParams(query.join('?'))) };
}
